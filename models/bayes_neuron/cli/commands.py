"""One function per command. Each returns its exit status, and imports only what it needs."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

import bayes_neuron as bn
from bayes_neuron.cli.model_options import convert_model_options, distribute_options
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.files import stage_output_files, validate_output_directory, validate_output_paths
from bayes_neuron.common.formatting import convert_arguments_to_flags
from bayes_neuron.common.messages import Message, Severity, Verdict, logger

_STATUS_MARKS = {"passed": "ok", "failed": "!!", "unchecked": "--"}
MAX_RENDERING_PROCESSES = 4
STANDARD_OUTPUT = Path("-")


class ExitStatus(IntEnum):
    DONE = 0
    REPORT_FAILED = 1
    BAD_INPUT = 2
    UNTRUSTED = 3
    INTERRUPTED = 130


def _finish_command(verdict: Verdict, notes: Iterable[Message], written_path: Path | None) -> ExitStatus:
    for note in notes:
        logger.info("%s: %s", "Warning" if note.severity is Severity.WARNING else "Note", note)
    if written_path:
        logger.info("Wrote %s", written_path)
    if not verdict.ok:
        logger.error("%s", Verdict(verdict.problems))
    return ExitStatus.DONE if verdict.ok else ExitStatus.UNTRUSTED


def _write_page(result: object, directory: Path, cores: int | None = None, **options: Any) -> Path:
    from bayes_neuron.common.arrays import count_usable_cores
    from bayes_neuron.report.writing import write_page

    can_fork = sys.platform == "linux"
    process_count = min(cores or count_usable_cores(), count_usable_cores(), MAX_RENDERING_PROCESSES) if can_fork else 1
    return write_page(result, directory, process_count, **options)


def _print_wrapped(text: str, indent: str = "") -> None:
    text = convert_arguments_to_flags(text)
    if sys.stdout.isatty():
        text = textwrap.fill(text, shutil.get_terminal_size().columns, subsequent_indent=indent, break_on_hyphens=False)
    print(text)


def run_fit(table: Path, out: Path, no_report: bool = False, **options: Any) -> ExitStatus:
    from bayes_neuron.report import fit_files
    from bayes_neuron.report.output_directory import reject_unmanaged_files

    validate_output_directory(out)
    names = ["model.nc", "weights.csv", "summary.json", *([] if no_report else ["report.html", "odds_ratios.csv"])]
    validate_output_paths([out / name for name in names], [table])
    reject_unmanaged_files(out, names)
    fit = bn.fit(table, **convert_model_options(options))
    try:
        if no_report:
            fit_files.write_model_files(fit, out, **fit_files.summarize_checks(fit))
        else:
            _write_page(fit, out, options.get("cores"), with_model=True)
    except InputError:
        raise
    except Exception as error:  # the fitted model must survive a fault in its report
        fit_files.write_model_files(fit, out)
        print(fit.format_overview())
        _finish_command(fit.verdict, fit.verdict.notes, out / "model.nc")
        logger.error("Error: the report failed (%s: %s). The model is saved.", type(error).__name__, error)
        return ExitStatus.REPORT_FAILED
    checks = fit.report_data.trust_checks
    _print_wrapped(fit.report_data.finding)
    print(f"\n{fit.format_overview()}\n\nCan I trust it? (seed {fit.seed})")
    for check in checks:
        _print_wrapped(f"{_STATUS_MARKS[check.status]} {check.topic}: {check.text}", "   ")
    if options.get("flexible"):
        print(f"\nFormula: {fit.formula}")
    sys.stdout.flush()
    notes = [note for note in fit.verdict.notes if note.severity is Severity.NOTE]  # the checks include the warnings
    return _finish_command(fit.verdict, notes, out / ("model.nc" if no_report else "report.html"))


def _report_result(
    result: Any, text: str, out: Path | None, notes: Iterable[Message], cores: int | None = None
) -> ExitStatus:
    from bayes_neuron.report.output_directory import read_previous_summary

    # A fit's own report cannot be made again from the saved model, so it is never replaced by another kind.
    if out and read_previous_summary(out).get("kind") == "fit":
        out /= result.report_kind.removeprefix("sampler_")
    written_path = _write_page(result, out, cores) if out else None
    print(text, flush=True)
    return _finish_command(result.verdict, notes, written_path)


def run_compare(out: Path, **options: Any) -> ExitStatus:
    validate_output_directory(out)
    comparison = bn.compare(**convert_model_options(options))
    return _report_result(comparison, repr(comparison), out, comparison.verdict.notes, options.get("cores"))


def run_compare_models(
    table: Path, formula: list[str], out: Path | None = None, flexible: bool = False, **options: Any
) -> ExitStatus:
    if out:
        validate_output_directory(out)
    options = convert_model_options(options)
    formulas: dict[str, str] = {}
    for text in formula:
        match = re.fullmatch(r"([^~:`]+):(.*~.*)", text)
        name = match[1].strip() if match else text
        if name in formulas or (flexible and name == "flexible"):
            raise InputError(f"Two models are named {name!r}. Give each `formula=` a different name.")
        formulas[name] = match[2].strip() if match else text
    if len(formulas) + flexible < 2:
        raise InputError("Give two or more different models with `formula=`, or add `flexible=True`.")
    arguments = dict(zip(formulas, distribute_options(table, list(formulas.values()), options), strict=True))
    if flexible:
        arguments["flexible"] = next(iter(arguments.values())) | {"flexible": True}
    fits = {}
    for name, model_arguments in arguments.items():
        try:
            fits[name] = bn.fit(table, **model_arguments)
        except InputError as error:
            raise InputError(f"In the model {name!r}: {error}") from error
    comparison = bn.compare_models(fits)
    text = f"{comparison.to_string(float_format='{:.3f}'.format)}\n{comparison.format_conclusion()}"
    return _report_result(comparison, text, out, comparison.verdict.notes, options.get("cores"))


def run_validate(out: Path | None = None, **options: Any) -> ExitStatus:
    if out:
        validate_output_directory(out)
    validation = bn.validate(**convert_model_options(options))
    return _report_result(validation, repr(validation), out, validation.notes)


def run_evaluate(model: Path, out: Path | None = None, **options: Any) -> ExitStatus:
    if out:
        validate_output_directory(out)
    evaluation = bn.load(model).evaluate(**options)
    return _report_result(evaluation, repr(evaluation), out, evaluation.notes)


def _validate_csv_output(out: Path, input_paths: list[Path]) -> None:
    validate_output_directory(out.parent)
    validate_output_paths([out], input_paths)
    if out.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".nc", ".gz"):
        raise InputError(f"The output is CSV, which spreadsheets open. Name the file {out.name.split('.')[0]}.csv.")


def run_effect(model: Path, table: Path, out: Path | None = None, **options: Any) -> ExitStatus:
    from bayes_neuron.tables.writing import select_delimiter, write_csv, write_csv_rows

    if out and out != STANDARD_OUTPUT:
        _validate_csv_output(out, [model, table])
    fit = bn.load(model)
    effect = fit.estimate_effect(table=table, **options)
    rows = effect.reset_index(allow_duplicates=True)
    if out == STANDARD_OUTPUT:
        write_csv_rows(rows, sys.stdout.buffer, select_delimiter(out), has_header=True)
        return _finish_command(fit.verdict, [], None)
    if out:
        with stage_output_files(out.parent) as directory:
            write_csv(rows, directory / out.name)
    print(f"The {effect.columns.name}\n{effect.rename_axis(columns=None).to_string(float_format='{:.4g}'.format)}")
    return _finish_command(fit.verdict, [], out)


@contextmanager
def _open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Yield a staged file for `path`, or standard output if `path` is None."""
    if path is None:
        yield sys.stdout.buffer
        return
    with stage_output_files(path.parent) as directory, (directory / path.name).open("wb") as file:
        yield file


def run_predict(model: Path, table: Path, out: Path | None = None, **options: Any) -> ExitStatus:
    from bayes_neuron.analysis import prediction
    from bayes_neuron.tables.writing import select_delimiter, write_csv_rows

    out = None if out == STANDARD_OUTPUT else out
    if out:
        _validate_csv_output(out, [model, table])
    fit = bn.load(model)
    settings = {name: options.pop(name) for name in ("level", "threshold", "contributions") if name in options}
    read_options = prediction.get_read_options(fit.model, options)
    blocks = prediction.iter_prediction_blocks(
        fit.model, table, read_options, prediction.PredictionOptions(keep=True, **settings)
    )
    row_count = 0
    unscored_count = 0
    with ExitStack() as stack:
        for index, (predictions, is_scored) in enumerate(blocks):
            if index == 0:  # the output directory is created only once the input has proved readable
                file = stack.enter_context(_open_output(out))
            write_csv_rows(predictions, file, select_delimiter(out or Path()), has_header=index == 0)
            row_count += len(is_scored)
            unscored_count += int((~is_scored).sum())
    note = Message(
        "rows_unscored", f"{unscored_count:,} of {row_count:,} rows have no probability; their note says why."
    )
    return _finish_command(fit.verdict, [note] if unscored_count else [], out)
