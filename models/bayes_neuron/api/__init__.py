"""The documented entry points: fit, compare, Fit and the estimator."""
