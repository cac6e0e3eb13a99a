"""Messages with a severity and a code. Programs branch on the code, never on the text."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

logger = logging.getLogger("bayes_neuron")


class Severity(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


class Message(str):
    """A string, so that it prints, joins and serialises as its text."""

    code: str
    severity: Severity

    def __new__(cls, code: str, text: str, severity: Severity = Severity.NOTE) -> Self:
        message = super().__new__(cls, text)
        message.code = code
        message.severity = severity
        return message

    def __getnewargs__(self) -> tuple[str, str, Severity]:  # type: ignore[override]
        return self.code, self.text, self.severity

    @property
    def text(self) -> str:
        return str(self)

    def add_prefix(self, prefix: str) -> "Message":
        return Message(self.code, prefix + self.text, self.severity)


def create_warning(code: str, text: str) -> Message:
    return Message(code, text, Severity.WARNING)


def create_error(code: str, text: str) -> Message:
    return Message(code, text, Severity.ERROR)


def select_warnings(messages: Iterable[Message]) -> list[Message]:
    return [message for message in messages if message.severity is Severity.WARNING]


@dataclass(frozen=True)
class Verdict:
    """Whether the draws can be trusted.

    Parameters
    ----------
    problems
        Reasons not to trust the result.
    notes
        Warnings and notes that do not fail the verdict.
    """

    problems: list[Message] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        return "The sampler converged." if self.ok else "Do not trust this result."

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {line}" for line in self.problems + self.notes)])
