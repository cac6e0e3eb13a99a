"""A single logistic neuron, treated the Bayesian way.

The names in `__init__.pyi` load on first use, so that predicting never imports PyMC and `--help` imports nothing heavy.
"""

from typing import Any

import lazy_loader

_get_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("bayes-neuron")
    return _get_export(name)
