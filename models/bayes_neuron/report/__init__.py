"""ReportData as figures and a page. This package runs no sampler of its own."""
