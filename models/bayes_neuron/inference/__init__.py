"""Sampler options, the compiled and PyMC back ends, and convergence diagnostics."""
