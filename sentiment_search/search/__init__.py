"""Runs a study: selects its trials, trains them on workers and registers the best model."""
