import json
from unittest.mock import Mock

import matplotlib as mpl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import bayes_neuron as bn
from bayes_neuron.analysis import estimation
from bayes_neuron.report import style


def test_one_figure_computes_only_what_it_needs(table, monkeypatch):
    fit = bn.fit(table, "ill", seed=1)
    settings = dict(mpl.rcParams)
    monkeypatch.setattr(estimation, "run_sampler", Mock(side_effect=AssertionError))
    figures = bn.figures(fit)
    assert {"sensitivity", "roc", "boundary", "trace", "rank", "autocorr", "pair", "energy"} <= set(figures)
    assert isinstance(figures["odds_ratios"], Figure) and isinstance(figures["trace"], Figure)
    assert not fit.report_data._held_out and not pyplot.get_fignums() and dict(mpl.rcParams) == settings


def test_failed_figure_does_not_cost_the_page(tmp_path):
    with bn.Page(tmp_path, "Title") as page:
        page.add_figures({"broken": Mock(side_effect=ValueError), "working": Figure()}, "Caption.")
    assert "broken could not be drawn" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "summary.json").read_bytes())["files"] == ["figures/working.png", "report.html"]


def test_long_name_keeps_its_level():
    assert style.format_labels(["question " * 20 + "asked: often vs never"], 26, 3)[0].endswith("\noften vs never")


def test_japanese_text_has_glyphs():
    with style.use_report_style():
        fonts = [mpl.font_manager.get_font(mpl.font_manager.findfont(family)) for family in mpl.rcParams["font.family"]]
    assert "IPAexGothic" in [font.family_name for font in fonts if font.get_char_index(ord("齢"))]


@pytest.mark.parametrize("arguments", [{"result": 3}, {"colour": "red"}])
def test_invalid_arguments_are_refused(fit, arguments, tmp_path):
    with pytest.raises(bn.InputError):
        bn.write_report(**{"result": fit, "folder": tmp_path} | arguments)
