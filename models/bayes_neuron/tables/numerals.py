"""The syntax of one number: 1,234.5 or 1.234,5, with spaces, a currency sign or a per cent sign."""

import re

_SYMBOL = re.compile(r"[$€£¥₹%]")
_DIGIT_GROUP_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_ASCII_PUNCTUATION = str.maketrans("−－＋．，", "--+.,")
_GROUP_SEPARATORS = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)"
        rf"(\d*|[1-9]\d{{0,2}}([{separator}]\d{{3}})+|[1-9]\d?([{separator}]\d\d)+[{separator}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, separator in _GROUP_SEPARATORS.items()
}


def extract_symbol(text: str) -> str:
    return "".join(_SYMBOL.findall(text))


def parse_candidates(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal mark with which it is a valid number."""
    digits = _DIGIT_GROUP_SPACE.sub("", _SYMBOL.sub("", text).strip()).translate(_ASCII_PUNCTUATION)
    if digits.startswith("(") and digits.endswith(")"):
        digits = "-" + digits[1:-1].strip()
    divisor = 100 if "%" in text else 1
    return {
        mark: float(digits.replace(_GROUP_SEPARATORS[mark], "").replace(",", ".")) / divisor
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(digits)
    }


def is_ambiguous(candidates: dict[str, float]) -> bool:
    return len(candidates) == 2 and candidates["."] != candidates[","]
