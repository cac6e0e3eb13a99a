"""The commands, their options and their help. An omitted option takes the Python function's default."""

import argparse
from pathlib import Path
from typing import Any

import bayes_neuron as bn

_TABLE_HELP = "a CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS file"
_EXIT_STATUS_HELP = (
    "Exit status: 0 done, 1 model saved but report failed, 2 bad input, 3 finished but not to be trusted."
)
_LIST: dict[str, Any] = {"nargs": "+", "action": "extend"}


class _VersionAction(argparse.Action):
    """argparse's own action would look up the version for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        print(f"bayes-neuron {bn.__version__}")
        parser.exit()


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_alpha(text: str) -> float | str:
    try:
        return text if text in ("evidence", "learn") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a positive number, evidence or learn, not {text!r}") from None


def _parse_level(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a probability or none, not {text!r}") from None


def _add_table(command: argparse.ArgumentParser, purpose: str = "", is_optional: bool = False) -> None:
    options: dict[str, Any] = {"nargs": "?", "default": None} if is_optional else {}
    command.add_argument("table", metavar="FILE", type=_parse_path, help=_TABLE_HELP + purpose, **options)
    add = command.add_argument_group("reading the file").add_argument
    add("--decimal", metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1250 or shift_jis")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add(
        "--na-values",
        nargs="*",
        action="extend",
        metavar="TEXT",
        help="the markers of a missing value, in place of the defaults",
    )


def _add_saved_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", type=_parse_path, help="the model.nc that `fit` wrote")


def _add_output_directory(command: argparse.ArgumentParser, help_text: str, is_required: bool = False) -> None:
    command.add_argument("--out", metavar="DIR", type=_parse_path, required=is_required, help=help_text)


def _add_model_options(command: argparse.ArgumentParser, has_several_formulas: bool = False) -> None:
    add = command.add_argument_group("the model").add_argument
    add("--target", metavar="COLUMN", help="the yes/no column to predict")
    if has_several_formulas:
        add("--formula", **_LIST, required=True, help='each model, as "y ~ a + b" or "name: y ~ a * b"')
    else:
        add("--formula", help='the outcome and the terms, such as "y ~ log(a) * b + s(c) + (1 | g)"')
        add("--inputs", **_LIST, metavar="COLUMN", help="the columns to predict from (default: all that can serve)")
    add("--event", metavar="LABEL", help="the label to predict; not needed for 0/1, true/false or yes/no")
    add("--exclude", **_LIST, metavar="COLUMN", help="columns to leave out")
    add("--categories", **_LIST, metavar="COLUMN", help="columns of coded numbers to treat as categories")
    add(
        "--groups",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="columns that mark clusters of rows (default: detected; alone: none)",
    )
    flexible_help = (
        "also compare the first model made flexible"
        if has_several_formulas
        else "add the curves and pairs of inputs that the data support"
    )
    add("--flexible", action="store_true", help=flexible_help)
    add("--reference", **_LIST, metavar="COLUMN=LEVEL", help="the level against which a category is reported")
    add("--missing", metavar="METHOD", help="impute (default) keeps rows with missing inputs; drop leaves them out")
    add("--counts", metavar="COLUMN", help="a column with the number of cases that each row stands for")
    add("--trials", metavar="COLUMN", help="a column of trials; the target is then a number of successes")
    add(
        "--alpha",
        type=_parse_alpha,
        help="the prior's precision per standard deviation, or evidence, or learn (default: a weak prior)",
    )
    add(
        "--prior",
        dest="priors",
        **_LIST,
        metavar="WEIGHT=PRIOR",
        help="smoke=1.5:2.7 (a 95%% interval of the odds ratio), or age=normal(0,0.05)",
    )
    add("--raw", action="store_true", help="use the inputs unscaled, and put alpha on the bias too")
    add("--seed", type=int, help="repeat a run exactly (default: a random seed, which is recorded)")


def _add_sampler_options(command: argparse.ArgumentParser, has_several_samplers: bool = False) -> None:
    add = command.add_argument_group("the sampler").add_argument
    if has_several_samplers:
        add(
            "--samplers",
            nargs="+",
            metavar="NAME",
            help="two or more of langevin-pymc, langevin, nuts, nutpie (default: the first three)",
        )
    else:
        add("--sampler", metavar="NAME", help="langevin (default), langevin-pymc, nuts or nutpie")
    add("--draws", type=int, metavar="N", help="draws for each chain (default: 1,000, doubled up to 16,000 if needed)")
    add("--chains", type=int, metavar="N", help="chains to run (default: 4)")
    add("--tune", type=int, metavar="N", help="warm-up draws for each chain (default: the sampler's own)")
    add("--cores", type=int, metavar="N", help="cores to use (default: all, up to one per chain)")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayes-neuron",
        description="Probabilities of a yes/no outcome, with honest uncertainty: Bayesian logistic regression.",
        epilog=f"Start with: bayes-neuron fit data.csv --target COLUMN --out results. {_EXIT_STATUS_HELP}",
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str, usage: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            prog=f"bayes-neuron {name}",
            usage=f"%(prog)s {usage} [options]",
            epilog=_EXIT_STATUS_HELP,
            argument_default=argparse.SUPPRESS,
        )

    threshold_help = "the probability from which the event is predicted (default: 0.5)"
    command = add_command("fit", "fit a model to a table, save it and write a report", "FILE --target COLUMN --out DIR")
    _add_output_directory(command, "the directory for report.html, model.nc and weights.csv", is_required=True)
    command.add_argument("--no-report", action="store_true", help="skip the page and its figures")
    _add_model_options(command)
    _add_sampler_options(command)
    _add_table(command)

    command = add_command(
        "predict", "add probability, lower, upper, predicted and note to each row of a table", "MODEL FILE"
    )
    _add_saved_model(command)
    _add_table(command)
    command.add_argument("--threshold", type=float, help=threshold_help)
    command.add_argument(
        "--level", type=_parse_level, help="the probability of the interval, or none to skip it (default: 0.95)"
    )
    command.add_argument("--contributions", action="store_true", help="add each term's contribution to the log odds")
    command.add_argument("--out", metavar="FILE", type=_parse_path, help="the CSV to write (default: standard output)")

    command = add_command("evaluate", "score a saved model on rows that it has not seen", "MODEL FILE")
    _add_saved_model(command)
    _add_table(command)
    command.add_argument("--threshold", type=float, help=threshold_help)
    for kind in ("positive", "negative"):
        command.add_argument(
            f"--false-{kind}-cost",
            type=float,
            metavar="COST",
            help=f"the cost of a false {kind}; the two costs set the threshold",
        )
    _add_output_directory(command, "a directory for a report; beside a fit's, it goes in DIR/evaluation")

    command = add_command(
        "effect", "estimate an input's effect on the probability, averaged over a table's rows", "MODEL FILE INPUT"
    )
    _add_saved_model(command)
    _add_table(command, ", with the rows to average over")
    command.add_argument("name", metavar="INPUT", help="the input column")
    command.add_argument(
        "--values",
        **_LIST,
        metavar="VALUE",
        help="each is compared with the first (default: the levels, or the quartiles)",
    )
    command.add_argument("--by", metavar="COLUMN", help="give each subgroup of this column its own estimate")
    command.add_argument(
        "--new-groups",
        action=argparse.BooleanOptionalAction,
        help="average over the population of groups, or the observed ones (default: the former for a varying slope)",
    )
    command.add_argument("--scale", help="difference (default), ratio or odds_ratio")
    command.add_argument("--level", type=float, help="the probability of the interval (default: 0.95)")
    command.add_argument(
        "--out", metavar="FILE", type=_parse_path, help="also write the result as CSV; - prints the CSV alone"
    )

    command = add_command(
        "compare-models",
        "fit several formulas to a table, and rank them by leave-one-out",
        "FILE --formula A --formula B",
    )
    _add_output_directory(command, "a directory for a report")
    _add_model_options(command, has_several_formulas=True)
    _add_sampler_options(command)
    _add_table(command)

    command = add_command(
        "compare", "run the Langevin samplers beside NUTS on one posterior", "[FILE --target COLUMN] --out DIR"
    )
    _add_output_directory(command, "the directory for the report", is_required=True)
    _add_model_options(command)
    _add_sampler_options(command, has_several_samplers=True)
    _add_table(command, " (default: MacKay's ten points)", is_optional=True)

    command = add_command(
        "validate", "check that the samplers are right; takes a minute or two", "[FILE --target COLUMN]"
    )
    _add_output_directory(command, "a directory for a report")
    command.add_argument(
        "--fits", type=int, metavar="N", help="simulated data sets (default: 1,000; fewer on a large table)"
    )
    _add_model_options(command)
    _add_table(command, ", to calibrate on its inputs (default: the standard checks)", is_optional=True)
    return parser
