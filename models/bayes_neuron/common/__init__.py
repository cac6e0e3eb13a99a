"""Errors, messages, limits, chunking, formatting, atomic writes and numba options."""
