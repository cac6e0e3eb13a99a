"""The manual's examples run, its links resolve, and the names that it shows exist."""

import inspect
import json
import re
import shlex

import pytest

import bayes_neuron as bn
from bayes_neuron.cli.main import main
from bayes_neuron.report import rendering
from support import ROOT, simulate_patients

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "reports" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
BLOCKS = {page: re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL) for page, text in TEXTS.items()}
REFERENCE = TEXTS[ROOT / "docs" / "reference.md"]
# The pages that are left out also show the options of pytest and of the benchmarks.
USER_TEXT = "\n".join(text for page, text in TEXTS.items() if page.stem not in ("development", "performance"))


@pytest.fixture(autouse=True)
def skip_figure_rendering(monkeypatch):
    """Rendering takes most of a report's time, and test_report.py covers it."""
    monkeypatch.setattr(rendering, "_render_figure", lambda build_figure: rendering.RenderedFigure(b"png", 1.0))


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def get_reference_row(prefix):
    """Return what follows `prefix` in the table row that starts with it."""
    return re.search(rf"^\| `{re.escape(prefix)}(.*)", REFERENCE, re.MULTILINE)[1]


def find_identifiers(text):
    return set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCKS[page] and page.stem != "performance"], ids=get_page_id
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["data.csv", "test.csv", "new.csv"]):
        table = simulate_patients(100, seed).rename(columns={"ill": "outcome"})
        if page.stem == "formulas":
            table["clinic"] = [f"clinic {row % 10}" for row in table.index]
        table.to_csv(name, index=False)
    namespace = {"__name__": "__main__"}
    example_count = 0
    for language, code in BLOCKS[page]:
        if language == "python":
            exec(code, namespace)
            example_count += 1
        for line in re.findall(r"^bayes-neuron (.*)", code, re.MULTILINE):
            assert main(shlex.split(line, comments=True)) == 0, line
            example_count += 1
    assert example_count


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r'(?:\]\(|src=")([^#)"]*)#?([\w-]*)', TEXTS[page]):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_reference_lists_every_public_name():
    assert [name for name in bn.__all__ if not re.search(rf"`(bn\.)?{name}\b", REFERENCE)] == []


def test_documented_python_names_exist(fit):
    assert set(re.findall(r"\bbn\.(\w+)", USER_TEXT)) <= set(bn.__all__)
    assert set(re.findall(r"\b[Ff]it\.(\w+)", USER_TEXT)) <= set(dir(fit))
    for prefix, result in (("fit(", fit), ("Fit.evaluate(", fit.evaluate())):
        assert set(re.findall(r"`\.(\w+)", get_reference_row(prefix))) <= set(dir(result))
    for method, arguments in re.findall(r"`Fit\.(\w+)\((.*?)\)", REFERENCE):
        assert set(re.findall(r"(\w+)[^,]*", arguments)) <= set(inspect.signature(getattr(fit, method)).parameters)


def test_documented_commands_and_options_exist(capsys):
    commands = re.findall(r"^\| `([a-z-]+) [A-Z\[]", REFERENCE, re.MULTILINE)
    assert commands
    for command in commands:
        with pytest.raises(SystemExit) as exit_info:
            main([command, "--help"])
        assert exit_info.value.code == 0
    option_pattern = r"(?<![\w-])--[a-z][a-z-]*"
    assert set(re.findall(option_pattern, USER_TEXT)) <= set(re.findall(option_pattern, capsys.readouterr().out))


def test_documented_file_keys_exist(tmp_path):
    table = simulate_patients(100)[["age", "ill"]].assign(clinic=[f"clinic {row % 10}" for row in range(100)])
    bn.write_report(bn.fit(table, "ill", groups=["clinic"], seed=1), tmp_path, with_model=True)
    summary = json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))
    assert find_identifiers(get_reference_row("summary.json`")) <= set(summary)
    for name in ("weights.csv", "odds_ratios.csv", "groups.csv"):
        header = (tmp_path / name).read_text(encoding="utf-8-sig").splitlines()[0]
        assert find_identifiers(get_reference_row(f"{name}`")) == set(header.split(","))
