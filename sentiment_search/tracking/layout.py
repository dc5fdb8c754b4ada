"""The names of a stored study's tags, metrics and artifacts.

Users' stores contain these values: a change needs a new `FORMAT_VERSION` and a migration.
"""

from collections.abc import Mapping

FORMAT_VERSION = 2

# Tags of the experiment
FORMAT_TAG = "format"
"""The study's format version. Format 1 did not set this tag on the experiment."""
BACKUP_TAG = "format_backup"
"""Prefix, completed by a format version: where the backup from before its upgrade is."""
CURRENT_RUN_TAG = "current_study_run"
"""The id of the parent run of the dataset that was swept last."""
STUDY_FILE_TAG = "study_file"
"""The path of the study file, relative to the project directory."""
LEASE_TAG_PREFIX = "sweeping"
"""On a shared store: the host that sweeps the study, and the time of its last renewal."""

# Tags of the parent run
PLAN_TAG = "plan"
"""The artifact directory with the current `STUDY_FILE` and `PLAN_FILE`. Set after both exist."""
CHAMPION_SEARCH_TAG = "champion_search"
"""A plan's directory and the digest of the tuning stage that followed it, separated by a space."""

# Tags of a trial's run
PARENT_RUN_TAG = "mlflow.parentRunId"
PLANNED_TAG = "planned"
"""The `PlannedTrial`, as JSON."""
SEARCH_TAG = "search"
"""The digest of the adaptive search that selected the trial last."""
PRUNED_TAG = "pruned"
"""Present if the trial's model has been deleted."""
INPUT_TAGS = ("vectors_digest", "unlabelled_digest", "withholds_words")
"""The inputs that are part of a trial's key, besides its hyperparameters, seed and dataset."""

# Tags of the linear baseline's run
BASELINE_KIND_TAG = "baseline_kind"
"""The result of `get_baseline_kind`: the metric, and whether the baseline was refitted."""
BASELINE_FEATURES_TAG = "features"
"""A description of the baseline's features."""
BASELINE_FALLBACK_TAG = "fallback_for"
"""On an outdated baseline: the metrics for which it is reported until a sweep replaces it."""

# Aliases and tags of the registered model
CHAMPION_ALIAS, CHALLENGER_ALIAS = "champion", "challenger"
CHOSEN_BY_SWEEP_TAG = "chosen_by_sweep"
"""The version that a sweep made the champion. If another has the alias, the user assigned it."""
PROVISIONAL_TAG = "provisional"
"""A tag of a version that an incomplete sweep made the champion."""

# Artifacts of the parent run
PLAN_FILE, STUDY_FILE = "plan.json", "study.json"
MISCLASSIFICATIONS_FILE = "champion_mistakes.json"
FINGERPRINTS_FILE = "fingerprints.npz"
"""The fingerprints of the `train` and `validation` texts."""
REPORT_DIRECTORY = "report"

EPOCH_METRICS = {
    "epoch_loss": "loss",
    "epoch_val_loss": "val_loss",
    "epoch_val_accuracy": "val_accuracy",
    "epoch_gradient_norm": "gradient_norm",
}
"""Maps each per-epoch metric to its `Epoch` field. The names differ from the final metrics',
because MLflow's tables show a metric's last value and a trial is scored by its best epoch."""

SAVED_VIEW_KEY = "trials"
"""The saved view of the UI's run table that shows the study's factors and scores."""
TRAINING_VIEW_QUERY = "workflowType=machine_learning"
"""The URL query that selects the UI's pages for model training, not those for language models."""


def normalize_test_metric_names[T](values: Mapping[str, T]) -> dict[str, T]:
    """Rename the keys `held_out_*` of `values`, used for IMDb's packaged copy, to `test_*`."""
    return {name.replace("held_out_", "test_"): value for name, value in values.items()}


def format_trials_url_fragment(experiment_id: str) -> str:
    """Return the URL fragment of the UI page that lists the experiment's trials, best first."""
    query = f"{TRAINING_VIEW_QUERY}&viewStateShareKey={SAVED_VIEW_KEY}"
    return f"#/experiments/{experiment_id}/runs?{query}"
