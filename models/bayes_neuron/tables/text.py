"""Normalisation of names and labels."""

import re
import unicodedata

import numpy as np

# Terminal colour codes, other control characters and zero-width spaces.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_INTEGER = re.compile(r"[+-]?\d{1,15}([.,]0{1,2}|\.0+)?")
_BOOLEAN_KEYS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def normalize_text(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(value))).split())


def get_name_key(name: object) -> str:
    return normalize_text(name).casefold()


def get_label_key(label: str) -> str:
    """Return the key that spellings of one label share: `Yes`, `TRUE` and `1.0` all give "1"."""
    if _INTEGER.fullmatch(label):
        return str(int(re.split("[.,]", label)[0]))
    return _BOOLEAN_KEYS.get(label.casefold(), label.casefold())


def split_name_words(name: str) -> list[str]:
    """Split a column name into lower-case words: `EmployeeNumber` and `employee_number` give the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+|#", spaced.casefold())
