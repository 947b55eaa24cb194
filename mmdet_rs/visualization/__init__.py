"""Drawing, plots and the report."""
