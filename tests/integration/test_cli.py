import io
import json
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import bayes_neuron as bn
from bayes_neuron.cli.main import main
from support import simulate_clinics, simulate_patients

FIT_COMMAND = "fit train.csv --target ill --out out --seed 1"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, table, fit):
    monkeypatch.chdir(tmp_path)
    table.to_csv("train.csv", index=False)
    simulate_patients(80, seed=1).to_csv("test.csv", index=False)
    fit.save("model.nc")


def run_command(command):
    return main(shlex.split(command))


def run_subprocess(command, setup=""):
    script = f"{setup}\nfrom bayes_neuron.cli.main import run_console_script\nrun_console_script()"
    return subprocess.run([sys.executable, "-B", "-c", script, *shlex.split(command)], capture_output=True, text=True)


def read_summary(directory="out"):
    return json.loads(Path(directory, "summary.json").read_bytes())


def read_directory_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_fit_writes_a_report_that_evaluate_preserves_and_its_command_reproduces(capfd):
    assert run_command(FIT_COMMAND) == 0
    output = capfd.readouterr()
    assert "ill = yes" in output.out
    assert all(line.startswith(("Wrote", "Compiling", "Sampling")) for line in output.err.splitlines())
    summary = read_summary()
    assert {"report.html", "model.nc", "weights.csv", "odds_ratios.csv"} <= set(summary["files"])
    report = Path("out/report.html").read_bytes()

    assert run_command("evaluate out/model.nc test.csv --out out") == 0
    assert (
        read_summary("out/evaluation")["evaluation"]["metrics"] == bn.load("out/model.nc").evaluate("test.csv").metrics
    )
    assert Path("out/report.html").read_bytes() == report

    assert run_command(summary["command"].removeprefix("bayes-neuron ") + " --out out --no-report") == 0
    assert read_summary()["weights"] == summary["weights"]
    assert not Path("out/report.html").exists()
    assert not list(Path("out/figures").iterdir())


def test_formula_prior_and_reference_flags_match_the_python_arguments():
    formula = "ill ~ age + log(dose) + smoker + city"
    flags = "--prior 'age=normal(0,0.01)' smoker=1.5:2.7 --reference city=Oslo"
    assert run_command(f"fit train.csv --formula '{formula}' {flags} --out out --seed 1 --no-report") == 0
    priors = {"age": bn.NormalPrior(0, 0.01), "smoker": bn.OddsRatioPrior(1.5, 2.7)}
    expected = bn.fit("train.csv", formula=formula, priors=priors, reference={"city": "Oslo"}, seed=1)
    pd.testing.assert_frame_equal(bn.load("out/model.nc").summary(), expected.summary())


def test_groups_flag_writes_group_effects_and_a_later_fit_removes_them():
    simulate_clinics().to_csv("train.csv", index=False)
    assert run_command(f"{FIT_COMMAND} --groups clinic --no-report") == 0
    assert "(1 | clinic)" in read_summary()["formula"]
    assert len(pd.read_csv("out/groups.csv")) == 45
    assert run_command(f"{FIT_COMMAND} --groups --exclude clinic --no-report") == 0
    assert not Path("out/groups.csv").exists()


def test_flexible_flag_selects_a_curve_and_prints_the_formula(capsys):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 300)
    pd.DataFrame({"x": x, "ill": rng.logistic(size=300) < 2 * x**2 - 2}).to_csv("train.csv", index=False)
    assert run_command(f"{FIT_COMMAND} --flexible --no-report") == 0
    assert "Formula: ill ~ s(x)" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["book.xlsx --sheet patients", "legacy.csv --encoding cp1250"])
def test_reading_flags_apply_to_fit_and_predict(source, table):
    table = table.replace({"Oslo": "Łódź", "Genève": "Plzeň"})
    table.to_csv("legacy.csv", index=False, encoding="cp1250")
    with pd.ExcelWriter("book.xlsx") as writer:
        simulate_patients(50).to_excel(writer, sheet_name="pilot", index=False)
        table.to_excel(writer, sheet_name="patients", index=False)
    assert run_command(f"fit {source} --target ill --out out --seed 1 --no-report") == 0
    assert run_command(f"predict out/model.nc {source} --out scored.csv") == 0
    scored = pd.read_csv("scored.csv")
    assert scored.city.equals(table.city)
    np.testing.assert_allclose(scored.probability, bn.fit(table, "ill", seed=1).predict(table).probability, rtol=1e-5)


def test_predict_preserves_input_cells_and_escapes_spreadsheet_formulas(capsys):
    Path("new.csv").write_text("ref,age,dose,smoker,city,note\n007,50.10,2,no,Oslo,=1+1\n008,old,2,no,Oslo,\n")
    assert run_command("predict model.nc new.csv") == 0
    output = capsys.readouterr()
    result = pd.read_csv(io.StringIO(output.out), dtype=str)
    assert result.loc[0, ["ref", "age", "note", "event"]].tolist() == ["007", "50.10", "'=1+1", "ill = yes"]
    assert result.probability.isna().tolist() == [False, True]
    assert "1 of 2 rows" in output.err
    assert run_command("predict model.nc new.csv --out scored.csv") == 0
    assert pd.read_csv("scored.csv", dtype=str).equals(result)


def test_predict_flags_match_the_python_arguments(fit):
    assert run_command("predict model.nc test.csv --level 0.5 --threshold 0.2 --contributions --out scored.csv") == 0
    expected = fit.predict("test.csv", level=0.5, threshold=0.2, contributions=True)
    scored = pd.read_csv("scored.csv")
    numbers = expected.select_dtypes("number")
    np.testing.assert_allclose(scored[numbers.columns], numbers, rtol=1e-5)
    assert scored.predicted.tolist() == expected.predicted.tolist()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_predict_preserves_integers_in_a_column_with_missing_values(suffix, table):
    new_rows = table.head(2).assign(account=pd.array([123456789012345, None]), remark="=1+1")
    write_table = new_rows.to_excel if suffix == "xlsx" else new_rows.to_parquet
    write_table(f"new.{suffix}", index=False)
    assert run_command(f"predict model.nc new.{suffix} --out scored.tsv") == 0
    text = Path("scored.tsv").read_text(encoding="utf-8")
    assert "\t123456789012345\t" in text
    assert "\t=" not in text


def test_cost_flags_set_the_threshold():
    assert run_command("evaluate model.nc test.csv --false-positive-cost 1 --false-negative-cost 4 --out out") == 0
    assert read_summary()["evaluation"]["threshold"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("city", {"name": "city"}),
        ("age --values 40 60 --scale ratio", {"name": "age", "values": [40, 60], "scale": "ratio"}),
        ("dose --by smoker --level 0.8", {"name": "dose", "by": "smoker", "level": 0.8}),
    ],
)
def test_effect_matches_estimate_effect(flags, arguments, fit, capsys):
    assert run_command(f"effect model.nc train.csv {flags} --out effect.csv") == 0
    assert "estimate" in capsys.readouterr().out
    expected = fit.estimate_effect(**arguments)
    np.testing.assert_allclose(pd.read_csv("effect.csv")[expected.columns], expected, rtol=1e-5)


def test_effect_prints_csv_when_out_is_a_dash(capsys):
    assert run_command("effect model.nc train.csv smoker --out -") == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).contrast.tolist() == ["smoker: yes vs no"]
    assert not Path("-").exists()


def test_predict_to_a_file_works_with_a_text_only_stdout():
    with redirect_stdout(io.StringIO()):
        assert run_command("predict model.nc test.csv --out scored.csv") == 0
    assert len(pd.read_csv("scored.csv")) == 80


def test_compare_models_ranks_named_formulas(capsys):
    formulas = "--formula 'ill ~ city' --formula 'full: ill ~ age + dose + age:dose'"
    assert run_command(f"compare-models train.csv {formulas} --seed 1 --out out") == 0
    assert "“full” predicts best, ahead of “ill ~ city”" in capsys.readouterr().out
    assert "“full” predicts best" in Path("out/report.html").read_text(encoding="utf-8")


def test_compare_models_applies_priors_and_references_per_formula(monkeypatch):
    monkeypatch.setattr(bn, "compare_models", Mock(wraps=bn.compare_models))
    options = "--reference smoker=yes --prior 'smoker: no vs yes=0.2:1' 'age=normal(0,0.1)'"
    assert run_command(f"compare-models train.csv --formula 'a: ill ~ age' 'b: ill ~ age + smoker' {options}") == 0
    fits = bn.compare_models.call_args.args[0]
    assert set(fits["a"].model.spec.priors) == {"age"}
    assert set(fits["b"].model.spec.priors) == {"age", "smoker: no vs yes"}


def test_compare_reports_each_sampler(capsys, caplog):
    assert run_command("compare --samplers langevin nuts --chains 2 --tune 300 --cores 1 --seed 1 --out out") == 0
    output = capsys.readouterr()
    assert "The samplers agree" in output.out
    assert "could not be drawn" not in output.err
    assert "findfont" not in caplog.text
    assert read_summary()["verdict"]["ok"]


def test_validate_calibrates_on_a_table():
    assert run_command("validate train.csv --target ill --fits 20 --seed 1 --out out") == 0
    assert read_summary()["verdict"]["ok"]
    assert "figures/calibration_1.png" in read_summary()["files"]


def test_failed_validation_exits_3(monkeypatch, capsys):
    monkeypatch.setattr("bayes_neuron.validation.deterministic.SINGLE_PRECISION_TOLERANCE", -1)
    assert run_command("validate train.csv --target ill --fits 20 --seed 1") == 3
    assert "Reversibility" in capsys.readouterr().err


def test_unconverged_fit_exits_3_in_every_command(capsys):
    assert run_command(f"{FIT_COMMAND} --draws 30 --no-report") == 3
    assert run_command("predict out/model.nc test.csv") == 3
    assert run_command("evaluate out/model.nc test.csv") == 3
    assert run_command("effect out/model.nc test.csv age") == 3
    assert capsys.readouterr().err.count("Do not trust") == 4


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target ill --out out", "absent.csv"),
        ("fit train.csv --target city --out out", "two"),
        (f"{FIT_COMMAND} --alpha -1", "positive"),
        (f"{FIT_COMMAND} --prior age", "--prior takes NAME=VALUE"),
        (f"{FIT_COMMAND} --prior age=wide", "age=normal(0,0.5)"),
        (f"{FIT_COMMAND} --prior age=3:2", "age=1.5:2.7"),
        (f"{FIT_COMMAND} --encoding unknown", "unknown"),
        ("fit train.csv --formula 'ill ~ height' --out out", "height"),
        ("fit train.csv --target ill --out test.csv", "not a directory"),
        ("fit weights.csv --target ill --out .", "overwrite"),
        ("fit train.csv --target ill --out .", "not from an earlier report"),
        ("predict model.nc test.csv --out test.csv", "overwrite"),
        ("predict model.nc test.csv --out new.xlsx", "new.csv"),
        ("predict train.csv test.csv", "model"),
        ("evaluate model.nc train.csv", "fitted to"),
        ("evaluate model.nc test.csv --false-positive-cost 2", "--false-negative-cost"),
        ("effect model.nc test.csv height", "height"),
        ("effect model.nc test.csv age --scale percent", "--scale"),
        ("compare train.csv --out out", "--target"),
        ("compare-models train.csv --formula 'ill ~ age'", "two or more"),
        ("compare-models train.csv --formula 'a: ill ~ age' 'a: ill ~ dose' 'b: ill ~ city'", "'a'"),
        ("compare-models train.csv --formula 'flexible: ill ~ age' --flexible", "'flexible'"),
        ("compare-models train.csv --formula 'ill ~ age' 'ill ~ dose' --prior height=1:2", "'ill ~ age': --prior"),
        ("validate --target ill", "table"),
        ("validate --alpha 2 --fits 20", "table"),
    ],
)
def test_invalid_input_exits_2_and_writes_nothing(command, message, capsys):
    Path("weights.csv").write_bytes(Path("train.csv").read_bytes())
    expected_tree = read_directory_tree()
    assert run_command(command) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out
    assert read_directory_tree() == expected_tree


def test_interrupt_preserves_earlier_results(monkeypatch):
    assert run_command(f"{FIT_COMMAND} --no-report") == 0
    expected_tree = read_directory_tree()
    monkeypatch.setattr("bayes_neuron.report.fit_files.write_csv", Mock(side_effect=KeyboardInterrupt))
    assert run_command(f"{FIT_COMMAND} --alpha 5 --no-report") == 130
    assert read_directory_tree() == expected_tree


@posix_only
@pytest.mark.parametrize("command", [f"{FIT_COMMAND} --no-report", "predict model.nc train.csv --out out/scored.csv"])
def test_failed_write_preserves_earlier_results(command):
    assert run_command(command) == 0
    expected_tree = read_directory_tree()
    result = run_subprocess(command, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))")
    assert result.returncode == 2, result.stderr
    assert "Cannot write to out" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_directory_tree() == expected_tree


def test_report_failure_keeps_the_model(monkeypatch, fit, capsys):
    monkeypatch.setattr("bayes_neuron.report.page.Page.add_heading", Mock(side_effect=RuntimeError("no fonts")))
    assert run_command(FIT_COMMAND) == 1
    assert "RuntimeError: no fonts" in capsys.readouterr().err
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.nc", "summary.json", "weights.csv"]
    pd.testing.assert_frame_equal(bn.load("out/model.nc").summary(), fit.summary())


@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [
        ("fit --help", {"numpy", "pandas", "scipy"}),
        (f"{FIT_COMMAND} --no-report", {"pymc", "matplotlib", "sklearn", "dask", "jax", "soupsieve"}),
        ("predict model.nc test.csv --out scored.csv", {"pymc", "pytensor", "numba", "matplotlib", "sklearn"}),
    ],
)
def test_command_does_not_import_unneeded_libraries(command, forbidden_modules):
    result = run_subprocess(command, "import atexit, sys; atexit.register(lambda: print(*sys.modules))")
    assert result.returncode == 0, result.stderr
    modules = set(result.stdout.splitlines()[-1].split())
    assert "bayes_neuron.cli.main" in modules
    assert not modules & forbidden_modules
