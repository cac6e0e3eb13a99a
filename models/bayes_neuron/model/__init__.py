"""The model: its specification, priors, fitted state and PyMC declaration."""
