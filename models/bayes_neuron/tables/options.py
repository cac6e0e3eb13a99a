"""Options for reading a table."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from bayes_neuron.common.errors import InputError, reject_unknown_arguments, validate_choice
from bayes_neuron.tables.text import normalize_text


@dataclass(frozen=True)
class ReadOptions:
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    na_values: tuple[str, ...] | None = None

    @classmethod
    def from_arguments(cls, **arguments: Any) -> "ReadOptions":
        reject_unknown_arguments(arguments, [field.name for field in fields(cls)])
        if (na_values := arguments.get("na_values")) is not None:
            if isinstance(na_values, str) or not isinstance(na_values, Iterable):
                na_values = [na_values]
            arguments["na_values"] = tuple(map(normalize_text, na_values))
        if arguments.get("decimal") is not None:
            validate_choice("decimal", arguments["decimal"], (".", ","))
        if (encoding := arguments.get("encoding")) is not None:
            try:
                codecs.lookup(encoding)
            except (LookupError, TypeError):
                raise InputError(f"`encoding=` must name a text encoding, such as cp1250, not {encoding!r}.") from None
        return cls(**arguments)
