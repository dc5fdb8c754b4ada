"""Generates the results in the docs from the runs of the shipped studies."""
