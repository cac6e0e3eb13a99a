"""Any result as its report, or as its figures."""

import inspect
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bayes_neuron.common.errors import InputError, reject_unknown_arguments
from bayes_neuron.inference.workers import limit_blas_threads
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import LazyFigures


def _get_page_function(result: object, function_name: str, options: dict[str, Any]) -> Callable[..., Any]:
    """Each result names its kind, and its page is imported on demand: that of a validation would import PyMC."""
    kind = getattr(type(result), "report_kind", None)
    if kind is None:
        raise InputError(
            "`result=` must come from fit, load, evaluate, compare, compare_models or validate, not be a "
            f"{type(result).__name__}."
        )
    function = getattr(import_module(f"{__package__}.{kind}_page"), function_name)
    parameters = list(inspect.signature(function).parameters)
    reject_unknown_arguments(options, parameters[1 + (function_name == "compose_page") :])
    return function


def write_page(result: object, directory: str | os.PathLike[str], process_count: int, **options: Any) -> Path:
    compose_page = _get_page_function(result, "compose_page", options)
    with limit_blas_threads(), Page(directory, "") as page:
        page.process_count = process_count
        compose_page(page, result, **options)
    return page.output_directory / "report.html"


def write_report(result: object, folder: str | os.PathLike[str], **options: Any) -> Path:
    """Write `report.html`, `figures/*.png` and `summary.json`. Return the path of the page.

    Parameters
    ----------
    result
        From `fit`, `load`, `Fit.evaluate`, `compare`, `compare_models` or `validate`.
    folder
        The output directory.
    **options
        For a fit: `test`, a table or its evaluation, to show those scores in place of leave-one-out; and
        `with_model=True`, to add `model.nc`, `weights.csv` and any `groups.csv`.
    """
    return write_page(result, folder, 1, **options)


def figures(result: object, **options: Any) -> Mapping[str, Figure]:
    """Return the matplotlib figures of a result's report, by name. Each is computed when it is first used.

    Parameters
    ----------
    result
        As in `write_report`.
    **options
        For a fit, `test`.
    """
    options.pop("with_model", None)
    return LazyFigures(_get_page_function(result, "list_figures", options)(result, **options))
