"""The model as a scikit-learn classifier."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from bayes_neuron.analysis.predictive import Predictive, predict_values
from bayes_neuron.analysis.specification import Alpha
from bayes_neuron.api.fit import Fit
from bayes_neuron.api.fitting import fit
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.design.new_rows import parse_new_rows
from bayes_neuron.tables.table import Table


class NeuronClassifier(ClassifierMixin, BaseEstimator):
    """Bayesian logistic regression, with the prior, imputation and sampler of `fit`.

    X is an array of numbers, or a DataFrame that may also hold text and categories. Either may have missing values.

    Parameters
    ----------
    alpha, raw, flexible, draws, chains, cores
        As in `fit`.
    random_state
        The source of the seed.

    Attributes
    ----------
    classes_, verdict_, fit_
        The two labels, the convergence verdict, and the Fit without its training rows.
    coef_, intercept_
        Posterior means: the slope of each numeric feature (zero for a category), and the bias.

    Examples
    --------
    >>> model = NeuronClassifier(random_state=0).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.predict([[3]]).tolist(), model.predict_interval([[3]]).shape
    (['b'], (1, 2))
    """

    def __init__(
        self,
        alpha: Alpha = None,
        *,
        raw: bool = False,
        flexible: bool = False,
        draws: int | None = None,
        chains: int = 4,
        cores: int | None = 1,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.raw = raw
        self.flexible = flexible
        self.draws = draws
        self.chains = chains
        self.cores = cores
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def _convert_features(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame) and any(dtype.kind not in "iuf" for dtype in X.dtypes):
            frame = validate_data(self, X, reset=reset, skip_check_array=True).reset_index(drop=True)
        else:
            frame = pd.DataFrame(
                validate_data(self, X, dtype=float, reset=reset, ensure_all_finite="allow-nan"), copy=False
            )
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X, y
            The features and the two-valued labels.
        sample_weight
            Each row's number of cases, as an integer.
        """
        labels = column_or_1d(validate_data(self, y=y), warn=True)
        table = self._convert_features(X, reset=True)
        check_classification_targets(labels)
        if type_of_target(labels) != "binary":
            raise InputError("Only binary classification is supported. Wrap the model in OneVsRestClassifier.")
        if len(labels) != len(table):
            raise InputError(f"X has {len(table)} rows, but y has {len(labels)}.")
        self.classes_, events = np.unique(labels, return_inverse=True)
        weights = _check_sample_weight(sample_weight, events, ensure_non_negative=True)
        if len(np.unique(events[weights > 0])) < 2:
            raise InputError("y holds only one class; both must occur.")
        names = list(table.columns)
        target, counts = deduplicate_names([*names, "y", "sample_weight"])[-2:]
        table[target] = events
        table[counts] = weights
        # In a canonical order and merged, weighted rows and repeated rows give identical draws.
        table = table[weights > 0].groupby([*names, target], dropna=False, observed=True, as_index=False)[counts].sum()
        options: dict[str, Any] = self.get_params()
        seed = int(check_random_state(options.pop("random_state")).randint(2**31 - 1))
        model = fit(
            table, target, inputs=names, counts=counts, seed=seed, progress=False, na_values=[], **options
        ).model
        self.fit_ = Fit(model)
        self.verdict_ = model.verdict
        if not self.verdict_.ok:
            warnings.warn(str(self.verdict_), ConvergenceWarning, stacklevel=2)
        means = dict(zip(model.spec.weight_names, model.get_draws("w").mean(axis=0), strict=True))
        self.intercept_ = np.array([next(iter(means.values()))])
        self.coef_ = np.array([[means.get(name, 0.0) for name in names]])
        return self

    def _predict(self, X: ArrayLike, level: float | None = None) -> Predictive:
        check_is_fitted(self)
        model = self.fit_.model
        # A level that training lacked is imputed like a missing value, since every row needs a probability.
        values = parse_new_rows(model.spec, Table(self._convert_features(X, reset=False))).values
        return predict_values(model.spec, model.draws, values, level)

    def predict_proba(self, X: ArrayLike) -> Array:
        probabilities = self._predict(X).probability
        return np.column_stack([1 - probabilities, probabilities])

    def predict_log_proba(self, X: ArrayLike) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict_interval(self, X: ArrayLike, level: float = 0.95) -> Array:
        """Return the equal-tailed interval (rows, 2) for the probability of `classes_[1]`.

        Parameters
        ----------
        X
            The features.
        level
            The probability of the interval.
        """
        return np.column_stack(self._predict(X, level)[1:])

    def predict(self, X: ArrayLike) -> Array:
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]
