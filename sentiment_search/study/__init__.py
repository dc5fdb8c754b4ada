"""The definition of a study: hyperparameters, trial keys, the study file's schema and limits."""
