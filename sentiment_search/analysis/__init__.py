"""Statistics of a study, computed from DataFrames and arrays. Performs no I/O."""
