"""The user's choices of outcome, inputs and terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bayes_neuron.common.errors import InputError, validate_boolean, validate_choice

type Names = str | Iterable[str] | None


def list_names(argument_name: str, names: Names) -> list[str]:
    if names is None:
        return []
    if isinstance(names, str):
        return [names]
    if not isinstance(names, Iterable):
        raise InputError(f"`{argument_name}=` must be a column name or a list of them, not {names!r}.")
    return list(names)


@dataclass(frozen=True)
class DesignOptions:
    target: str | None = None
    formula: str | None = None
    event: object = None
    inputs: Names = None
    exclude: Names = None
    categories: Names = None
    groups: Names = None
    counts: str | None = None
    trials: str | None = None
    reference: Mapping[str, object] | None = None
    missing: str = "impute"
    raw: bool = False
    flexible: bool = False

    def __post_init__(self) -> None:
        if self.target is None and self.formula is None:
            raise InputError("Name the outcome column with `target=`, or give a `formula=`.")
        if self.formula is not None and self.inputs is not None:
            raise InputError("`formula=` already names the inputs. Remove `inputs=`.")
        if self.reference is not None and not isinstance(self.reference, Mapping):
            raise InputError(
                f'`reference=` must map columns to levels, as {{"race": "white"}}, not {self.reference!r}.'
            )
        validate_choice("missing", self.missing, ("impute", "drop"))
        validate_boolean("raw", self.raw)
        validate_boolean("flexible", self.flexible)
        if self.raw and self.flexible:
            raise InputError("`flexible=True` needs scaled inputs. Remove `raw=True`.")
        for name in ("inputs", "exclude", "categories", "groups"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, list_names(name, getattr(self, name)))
