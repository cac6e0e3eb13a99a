"""Files and DataFrames as typed columns. This package knows no model."""
