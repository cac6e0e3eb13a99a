import csv
import gzip
import io
import weakref

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_neuron as bn
from bayes_neuron.tables import delimited
from bayes_neuron.tables.numerals import parse_candidates
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.reading import read_table
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.writing import write_csv, write_csv_rows
from support import get_codes, prepare


def format_csv(table, **options):
    return table.to_csv(index=False, **options)


def format_r_table(table, delimiter):
    return table.to_csv(sep=delimiter, index_label=False, quoting=csv.QUOTE_NONNUMERIC).encode()


FILE_FORMS = {
    "plain": lambda table: format_csv(table).encode(),
    "tabs": lambda table: format_csv(table, sep="\t").encode(),
    "continental": lambda table: format_csv(table, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "quoted decimal commas": lambda table: format_csv(table, decimal=",").encode(),
    "byte order mark": lambda table: format_csv(table).encode("utf-8-sig"),
    "utf-16": lambda table: format_csv(table, sep="\t").encode("utf-16"),
    "utf-16 without a mark": lambda table: format_csv(table, sep="\t").encode("utf-16-le"),
    "delimiter hint": lambda table: ("sep=;\n" + format_csv(table, sep=";")).encode(),
    "title": lambda table: ('"Who is ill,\nand why",,,,\n\n' + format_csv(table)).encode(),
    "empty rows": lambda table: format_csv(table).replace("\n", "\n,,,,\n\n").encode(),
    "stray spaces": lambda table: format_csv(table).replace(",", " , ").encode(),
    "trailing commas": lambda table: format_csv(table).replace("\n", ",,\n").encode(),
    "upper-case outcome": lambda table: format_csv(
        table.assign(ill=table.ill.str.upper()).rename(columns={"ill": "Ill"})
    ).encode(),
    "footer": lambda table: (format_csv(table) + "Source: the ward\n").encode(),
    "write.table": lambda table: format_r_table(table, " "),
    "write.table with tabs": lambda table: format_r_table(table, "\t"),
}


def assert_same_rows(source, table, **options):
    actual = prepare(source, **options)
    expected = prepare(table)
    assert actual.spec.weight_names == expected.spec.weight_names
    np.testing.assert_allclose(actual.training.observations.values, expected.training.observations.values)
    np.testing.assert_array_equal(actual.training.observations.labels, expected.training.observations.labels)


def read_numbers(path, name="x", **options):
    return (
        read_table(path, [name], ReadOptions.from_arguments(**options))
        .get_column(name)
        .parse_numbers_strictly("")[0]
        .values
    )


@pytest.mark.parametrize("form", FILE_FORMS)
@pytest.mark.parametrize("block_bytes", [1 << 24, 1500])
def test_saved_file_reads_like_the_clean_table(form, block_bytes, table, csv_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    csv_path.write_bytes(FILE_FORMS[form](table))
    assert_same_rows(csv_path, table)


def test_gzip_workbook_and_parquet(table, tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(format_csv(table).encode()))
    table.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        pd.DataFrame({"About": ["The data are on the next sheet"]}).to_excel(workbook, sheet_name="notes")
        table[:50].to_excel(workbook, sheet_name="old", index=False)
        table.to_excel(workbook, sheet_name="data", index=False, startrow=2, startcol=1)
        workbook.book["old"].sheet_state = "hidden"
    for path in list(tmp_path.iterdir()):
        assert_same_rows(path, table)
    assert_same_rows(tmp_path / "table.xlsx", table[:50], sheet="old")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_statistical_file_has_labels_and_missing_codes(suffix, table, tmp_path):
    path = tmp_path / f"table.{suffix}"
    labels = {"city": {1: "Genève", 2: "Oslo", 3: "Porto"}}
    coded = table.assign(city=table.city.map({name: code for code, name in labels["city"].items()}))
    if suffix == "sav":
        pyreadstat.write_sav(
            coded.replace({"age": {table.age[3]: 60.25}}),
            path,
            variable_value_labels=labels,
            missing_ranges={"age": [60.25]},
        )
    else:
        ages = table.age.astype(object).mask(table.age == table.age[3], "a")
        pyreadstat.write_dta(
            coded.assign(age=ages), path, variable_value_labels=labels, missing_user_values={"age": ["a"]}
        )
    assert_same_rows(path, table.assign(age=table.age.mask(table.age == table.age[3])))


def test_sas_transport_file(table, tmp_path):
    table = table.replace("Genève", "Geneva")
    pyreadstat.write_xport(table, tmp_path / "table.xpt")
    assert_same_rows(tmp_path / "table.xpt", table)


@pytest.mark.parametrize(
    ("text", "encoding", "option"),
    [
        ("€12.50", "utf-8", None),
        ("≥65", "utf-8", None),
        ("ÉLEVÉ", "utf-8", None),
        ("Åre", "cp1252", None),
        ("東京", "utf-16", None),
        ("Москва", "cp1251", "cp1251"),
    ],
)
def test_text_is_decoded(text, encoding, option, csv_path):
    csv_path.write_text(f"x,y\n{text},1\n", encoding=encoding)
    assert read_table(csv_path, ["x"], ReadOptions(encoding=option)).frame["x"].tolist() == [text]


@settings(max_examples=80)
@given(
    cents=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=30),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " ")]),
    digits=st.sampled_from([0, 1, 2, 3]),
    template=st.sampled_from(["{}", "${}", "{} €", "{}%"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    is_mark_given=st.booleans(),
)
def test_numbers_round_trip(cents, delimiter, marks, digits, template, encoding, is_mark_given, tmp_path_factory):
    path = tmp_path_factory.mktemp("round_trip") / "table.csv"
    # Without the option, one value such as 1,234,567.5 establishes the convention, as a second column does too.
    values = np.append(cents, [12345678901, 23456789012, 34567890123]) / 10**digits
    cells = [
        template.format(f"{value:,.{digits}f}".translate({ord("."): marks[0], ord(","): marks[1]})) for value in values
    ]
    pd.DataFrame({"x": cells, "y": 1}).to_csv(path, sep=delimiter, index=False, encoding=encoding)
    actual = read_numbers(path, decimal=marks[0] if is_mark_given else None)
    np.testing.assert_allclose(actual * (100 if "%" in template else 1), values, rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no table"),
        (b"x,y\n", "no values"),
        (b"x;y\n1.234;0\n2.500;1\n", "row 2 holds '1.234'.*decimal="),
        (b"x\ty\n573\t0\n1.189\t1\n", "row 3 holds '1.189'.*decimal="),
        (b'x,z,y\n"1,189","2,5",0\n"2,500","1,5",1\n', "row 2 holds '1,189'.*decimal="),
        (b'x,y,size\n1,0,"5 inch\n2,1,a\n3,1,6"\n4,0,b\n', "Row 2 .* opens a quote"),
        (b'x,y,same\n1,0,"\n2,1,"\n4,0,b\n', "Row 2 .* opens a quote"),
        (b"x,y\n1,0\n2,5,1\n3,1\n", "Row 3 .* 3 cells"),
        (b"x,x,y\n1,2,0\n2,1,1\n", "2 columns are named 'x'"),
        (b"x,yy\n1,0\n2,1\n", "no column 'y'. Did you mean 'yy'"),
        (b"6.1,148,0\n2.5,85,1\n", "no header"),
        (b"x,y\n1,0\n\n2,1\n12 kg,1\n", "Column 'x', row 5 holds '12 kg'"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "table.csv"),
    ],
)
def test_ambiguous_file_is_refused_with_the_cause(content, message, csv_path):
    csv_path.write_bytes(content)
    with pytest.raises(bn.InputError, match=message):
        prepare(csv_path, "y")


def test_format_is_decided_from_all_cells(csv_path):
    csv_path.write_text("\n".join(["x;y", *["500;0"] * 400, "7.500;1"]))
    with pytest.raises(bn.InputError, match="row 402"):
        read_numbers(csv_path)
    assert [read_numbers(csv_path, decimal=mark)[-1] for mark in ".,"] == [7.5, 7500]


@pytest.mark.parametrize("decimal", [None, "."])
def test_stray_comma_never_rescales_a_column(decimal, csv_path):
    pd.DataFrame({"x": ["2,5", *(f"{1 + row / 1000:.3f}" for row in range(300))], "y": 1}).to_csv(csv_path, index=False)
    with pytest.raises(bn.InputError, match="'2,5'"):
        read_numbers(csv_path, decimal=decimal)


def test_model_remembers_the_decimal_mark(table, csv_path, tmp_path):
    table.assign(dose=1000 * table.dose + 0.5).to_csv(csv_path, sep=";", decimal=",", index=False)
    fit = bn.fit(csv_path, "ill", inputs="dose", seed=1)
    (tmp_path / "new.tsv").write_text("id\tdose\na\t7.500\n")
    assert (
        fit.predict(tmp_path / "new.tsv").probability.iloc[0]
        == fit.predict(pd.DataFrame({"dose": [7500]})).probability[0]
    )


def test_short_row_is_never_used(table, fit, csv_path):
    lines = format_csv(table).splitlines()
    lines[5] = "45,no,Oslo,yes"
    csv_path.write_text("\n".join(lines), encoding="utf-8")
    prepared = prepare(csv_path)
    assert get_codes(prepared.messages) == ["short_rows"] and "Row 6" in prepared.messages[0]
    assert 6 not in prepared.training.observations.index
    predictions = fit.predict(csv_path)
    assert predictions.index[predictions.probability.isna()].tolist() == [6]


def test_predict_returns_a_row_for_every_record(fit, csv_path):
    csv_path.write_text("age,dose,smoker,city\n40,1,no,Oslo\n\n,,,\nNA,NA,NA,NA\n60,1,no,Oslo\n")
    assert fit.predict(csv_path).probability.notna().tolist() == [True, False, False, True, True]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("$ 12", 12),
        ("(3.5)", -3.5),
        ("45%", 0.45),
        ("1 234", 1234),
        ("1,23,456", 123456),
    ],
)
def test_numbers_as_people_type_them(text, value):
    assert set(parse_candidates(text).values()) == {value}


def test_formulas_are_written_as_text():
    file = io.BytesIO()
    write_csv_rows(pd.DataFrame({"=head": ["=1+1", "@x", "+cmd|a", "-2.5", "007", "-$5.00"], "n": -1.5}), file)
    assert file.getvalue().decode().splitlines() == [
        "'=head,n",
        "'=1+1,-1.5",
        "'@x,-1.5",
        "'+cmd|a,-1.5",
        "-2.5,-1.5",
        "007,-1.5",
        "-$5.00,-1.5",
    ]


def test_written_table_reads_back(tmp_path, monkeypatch):
    monkeypatch.setattr("bayes_neuron.tables.writing.MAX_CELLS_PER_WRITE", 6)
    table = pd.DataFrame(
        {"n": [1.5, np.nan, 1 / 3], "text": ['say "a"', None, "two\nlines\tand a tab"], "flag": [True, False, True]}
    )
    write_csv(table, tmp_path / "out.tsv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.tsv", sep="\t"), table)


def test_parsed_table_is_freed_without_a_garbage_collection():
    table = Table(pd.DataFrame({"x": ["1,234", "2,345"], "z": ["1,5", "2,25"]}), is_typed=False, delimiter=";")
    assert table.get_column("x").parse_numbers(None).values.tolist() == [1.234, 2.345]
    reference = weakref.ref(table.get_column("x"))
    del table
    assert reference() is None
