"""Exact references and calibration checks, for `validate` and the tests."""
