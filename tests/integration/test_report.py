import json
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import bayes_neuron as bn
from bayes_neuron.analysis.predictive import predict_values
from bayes_neuron.design.new_rows import parse_new_rows
from bayes_neuron.tables.table import Table
from support import simulate_arrays, simulate_clinics, simulate_patients

MARKUP_NAMES = {
    "age": "<b>$x_1$</b>",
    "dose": "a/b é " + "long" * 30,
    "city": "</script><img src=x>",
    "ill": "$\\bad{$",
}


@pytest.fixture(scope="module")
def markup_fit():
    table = simulate_patients(150).replace({"Oslo": "<i>$$_o", "Porto": "=1+1 東京"}).rename(columns=MARKUP_NAMES)
    table.index = [f"Secret Name {row}" for row in table.index]
    return bn.fit(table, MARKUP_NAMES["ill"], seed=1)


@pytest.fixture(scope="module")
def markup_report(markup_fit, tmp_path_factory):
    return bn.write_report(markup_fit, tmp_path_factory.mktemp("markup"), with_model=True)


@pytest.fixture(scope="module")
def full_report(full_fit, tmp_path_factory):
    return bn.write_report(full_fit, tmp_path_factory.mktemp("full"), with_model=True)


@pytest.fixture(scope="module")
def browser_page():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=["--disable-background-networking"])
        yield browser.new_page(viewport={"width": 375, "height": 800}, offline=True)
        browser.close()


@pytest.fixture
def skip_figures(monkeypatch):
    """Omit the figures, whose rendering takes most of a report's time."""
    monkeypatch.setattr("bayes_neuron.report.page.render_figures", Mock(return_value={}))


def fill_calculator(browser_page, row):
    """Enter `row` and return the calculator's probability and interval."""
    inputs = json.loads(browser_page.locator("#model").text_content())["inputs"]
    fields = browser_page.locator("#calculator input, #calculator select").all()
    for description, field in zip(inputs, fields, strict=True):
        value = row[description["name"]]
        if "levels" in description:
            field.select_option(label=value)
        else:
            field.fill(str(value))
    output = browser_page.locator("output")
    return [float(output.get_attribute(f"data-{name}") or "nan") for name in ("probability", "lower", "upper")]


def test_column_names_and_levels_are_escaped(markup_report, browser_page):
    browser_page.goto(markup_report.as_uri())
    text = browser_page.inner_text("body")
    assert all(name in text for name in MARKUP_NAMES.values())
    assert browser_page.locator("i, img[src=x]").count() == 0
    assert browser_page.evaluate("document.documentElement.scrollWidth") == 375


def test_model_names_are_escaped_in_a_comparison(fit, table, tmp_path):
    comparison = bn.compare_models({"<img src=x>": fit, "$\\bad{$": bn.fit(table, formula="ill ~ age", seed=1)})
    html = bn.write_report(comparison, tmp_path).read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;" in html
    assert "<img src=x>" not in html


def test_calculator_agrees_with_predict_for_every_kind_of_term(full_fit, full_report, browser_page):
    browser_page.goto(full_report.as_uri())
    rows = simulate_clinics().dropna().head(6).assign(clinic="unseen clinic")
    rows.loc[rows.index[0], "age"] = 110  # beyond the range of s(age)
    actual = np.array([fill_calculator(browser_page, row) for _, row in rows.iterrows()])
    # The page embeds a subset of the draws, with its own samples of the unseen clinic's effects.
    np.testing.assert_allclose(actual[:, 0], full_fit.predict(rows).probability, atol=0.03)
    spec = full_fit.model.spec
    draws = full_fit.model.draws.thin(len(full_fit.report_data.calculator.draws))
    values = parse_new_rows(spec, Table(rows.assign(clinic=None))).values
    np.testing.assert_allclose(actual, np.transpose(predict_values(spec, draws, values)), atol=1e-5)


@pytest.mark.usefixtures("skip_figures")
def test_calculator_equals_predict_for_log_interaction_and_spline(table, browser_page, tmp_path):
    fit = bn.fit(table, formula="ill ~ s(age) + log(dose) * smoker + city", draws=1000, seed=1)
    browser_page.goto(bn.write_report(fit, tmp_path).as_uri())
    rows = table.head(6).assign(age=[5, 33.3, 47, 58.1, 70, 110])
    actual = [fill_calculator(browser_page, row) for _, row in rows.iterrows()]
    # The page embeds the draws in single precision.
    np.testing.assert_allclose(actual, fit.predict(rows)[["probability", "lower", "upper"]], atol=1e-5)

    for dose, message in [("", "Type a number"), (-1, "undefined")]:
        assert np.isnan(fill_calculator(browser_page, {**rows.iloc[0], "dose": dose})).all()
        assert message in browser_page.inner_text("output")


@pytest.mark.usefixtures("skip_figures")
def test_calculator_equals_predict_for_polynomials(table, browser_page, tmp_path):
    table = table.assign(year=1950 + table.age)
    fit = bn.fit(table, formula="ill ~ year + I(year**2) + I(year**3) + poly(dose, 2) + scale(dose):smoker", seed=1)
    browser_page.goto(bn.write_report(fit, tmp_path).as_uri())
    actual = [fill_calculator(browser_page, row) for _, row in table.head(4).iterrows()]
    np.testing.assert_allclose(actual, fit.predict(table.head(4))[["probability", "lower", "upper"]], atol=1e-5)


def test_report_has_no_external_resources_or_index_labels(markup_report):
    directory = markup_report.parent
    assert not re.search(r'(src|href)="(?!data:|#)', markup_report.read_text(encoding="utf-8"))
    assert all(b"Secret" not in path.read_bytes() for path in directory.rglob("*.*"))
    assert all(re.fullmatch(r"\w+\.png", path.name) for path in (directory / "figures").iterdir())


def test_group_identifiers_are_only_in_the_model_and_groups_csv(full_report):
    names = {path.name for path in full_report.parent.rglob("*.*") if b"Secret" in path.read_bytes()}
    assert names - {"model.nc"} == {"groups.csv"}


def test_every_figure_is_rendered(markup_fit, markup_report, full_fit, full_report):
    for fit, report in [(markup_fit, markup_report), (full_fit, full_report)]:
        assert {path.stem for path in report.parent.glob("figures/*.png")} == set(bn.figures(fit))


def test_summary_is_strict_json_with_the_results(markup_fit, markup_report):
    summary = json.loads(markup_report.with_name("summary.json").read_bytes(), parse_constant=pytest.fail)
    assert [row["mean"] for row in summary["weights"]] == markup_fit.summary()["mean"].tolist()
    assert summary["evaluation"]["metrics"] == markup_fit.evaluate().metrics


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_report_size_is_bounded_with_more_inputs_than_rows(tmp_path):
    X = simulate_arrays(20, 61, np.random.default_rng(0))[0]
    table = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=np.arange(20) % 2)
    assert bn.write_report(bn.fit(table, "y", seed=1), tmp_path).stat().st_size < 3e6


def test_loaded_model_gives_figures_without_registering_them_in_pyplot(fit, tmp_path):
    fit.save(tmp_path / "model.nc")
    expected_numbers = pyplot.get_fignums()
    figures = bn.figures(bn.load(tmp_path / "model.nc"))
    assert {"odds_ratios", "trace", "rank", "energy"} <= set(figures)
    assert all(isinstance(figures[name], Figure) for name in ("odds_ratios", "trace"))
    assert pyplot.get_fignums() == expected_numbers
