"""Which texts mark a missing value."""

import re
from collections.abc import Collection

DEFAULT_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "<na>", "?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)
SPREADSHEET_ERRORS = frozenset(
    {"#n/a", "#ref!", "#null!", "#div/0!", "#value!", "#name?", "#num!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#wert!", "#bezug!", "#valeur!", "#n/d", "#n/b"}
)
# These can be levels of a category, but never numbers.
NUMERIC_MARKERS = frozenset({"none", "missing", "unknown"})
_REGION_CODES = frozenset({"EU", "EMEA", "APAC", "LATAM"})


def _is_region_code_column(labels: Collection[str]) -> bool:
    """Return whether NA is North America or Namibia. Two-letter genotypes use at most four letters."""
    if _REGION_CODES.intersection(labels):
        return True
    letters = set("".join(labels))
    is_genotype = letters <= set("ACGT") or letters <= set("ABO")
    return len(labels) > 1 and not is_genotype and all(re.fullmatch("[A-Z]{2}", label) for label in labels)


def find_missing_texts(
    texts: Collection[str], na_values: Collection[str] | None, is_typed: bool, known_labels: Collection[str]
) -> set[str]:
    """Return the texts that are missing values in a column of labels.

    Parameters
    ----------
    texts
        The column's distinct texts.
    na_values
        The user's markers, which replace the defaults.
    is_typed
        Whether the source has nulls of its own, so that text is never a marker.
    known_labels
        Labels that training established, which are never markers.
    """
    if na_values is not None:
        return {"", *na_values}
    markers = SPREADSHEET_ERRORS if is_typed else SPREADSHEET_ERRORS | DEFAULT_MARKERS
    missing_texts = {text for text in texts if not text or text.casefold() in markers}
    if missing_texts - {""}:
        labels = {*texts, *known_labels} - missing_texts
        if labels & {"+", "++", "+++"}:
            missing_texts -= {"-", "--"}
        if not known_labels and _is_region_code_column(labels):
            missing_texts.discard("NA")
    return missing_texts.difference(known_labels)


def is_missing_number(text: str, na_values: Collection[str] | None) -> bool:
    if na_values is not None:
        return not text or text in na_values
    key = text.casefold()
    return not text or key in DEFAULT_MARKERS or key in SPREADSHEET_ERRORS or key in NUMERIC_MARKERS
