"""Variables, imputation, terms and formulas: from a table to ModelData."""
