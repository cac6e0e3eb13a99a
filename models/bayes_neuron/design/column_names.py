"""What a column's name says about its contents."""

import re

from bayes_neuron.tables.text import split_name_words

_IDENTIFIER_WORDS = {"id", "uuid", "guid", "userid", "mrn", "pid"}
_SERIAL_WORDS = {"no", "nr", "number", "num", "key", "code", "ref", "seq", "index", "idx", "serial", "#"}
_ROW_NAME = re.compile(r"(?i)unnamed: ?\d+|column \d+|row[\W_]?(names?|num(ber)?|no)?|obs|record|case|_n|x|\.\.\.1")
_POSTAL_WORDS = {"zip", "zipcode", "postcode", "postal", "postalcode", "plz", "fips"}
_CLUSTER_WORDS = {
    *("subject", "subj", "patient", "participant", "respondent", "person", "student", "customer", "user", "rater"),
    *("mother", "mom", "doctor", "physician", "surgeon", "teacher", "interviewer", "provider", "animal", "item"),
    *("school", "classroom", "district", "county", "village", "community", "municipality", "neighborhood", "psu"),
    *("cluster", "site", "center", "centre", "clinic", "hospital", "ward", "practice", "store", "branch", "firm"),
    *("household", "family", "herd", "farm", "litter", "batch", "region", "state", "province", "country", "group"),
}
_QUANTITY_WORDS = {
    *("age", "year", "years", "yr", "month", "months", "week", "weeks", "day", "days", "hour", "hours", "time"),
    *("size", "count", "total", "amount", "score", "dose", "income", "price", "rank", "rate", "of", "n", "per"),
    *("weight", "height", "duration", "education", "educ", "tenure", "distance", "salary", "temperature", "x"),
}


def is_identifier_name(name: str) -> bool:
    words = split_name_words(name) or [""]
    return words[0] in _IDENTIFIER_WORDS or words[-1] in _IDENTIFIER_WORDS


def is_quantity_name(name: str) -> bool:
    words = split_name_words(name) or [""]
    return not _QUANTITY_WORDS.isdisjoint(words) or (len(words) > 1 and words[0] in ("number", "num", "no"))


def is_serial_name(name: str) -> bool:
    """Return whether unique integers under this name would number the rows."""
    words = split_name_words(name) or [""]
    return not is_quantity_name(name) and (
        bool(_ROW_NAME.fullmatch(name)) or words[-1] in _SERIAL_WORDS | _CLUSTER_WORDS
    )


def is_postal_name(name: str) -> bool:
    words = split_name_words(name)
    return not is_quantity_name(name) and (not _POSTAL_WORDS.isdisjoint(words) or words[-2:] == ["post", "code"])


def is_cluster_name(name: str) -> bool:
    """Return whether the name is that of a cluster, alone or with a suffix such as "code"."""
    words = [word for word in split_name_words(name) if word not in _SERIAL_WORDS]
    is_cluster = len(words) == 1 and words[0] in _CLUSTER_WORDS
    return is_identifier_name(name) or is_postal_name(name) or (is_cluster and not is_quantity_name(name))
