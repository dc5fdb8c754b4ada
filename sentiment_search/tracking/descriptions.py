"""Formats the Markdown descriptions that MLflow shows for a study and for a model version."""

from sentiment_search.study.trial import METRIC_NAMES, format_level
from sentiment_search.tracking import layout
from sentiment_search.tracking.records import DatasetRecord, TrialRecord

REPORT_LINK = "[The report]"
"""Identifies a generated description. One without this text was written by the user."""

_MAX_LISTED_CLASSES = 20  # MLflow limits a description to 5,000 characters


def format_study_description(
    study_name: str, question: str, experiment_id: str, run_id: str
) -> str:
    """Return the description of the parent run `run_id` and the registered model, with UI links."""
    artifacts_url = f"#/experiments/{experiment_id}/runs/{run_id}/artifacts"
    report_url = f"{artifacts_url}/{layout.REPORT_DIRECTORY}/index.html"
    return (
        f"{question}\n\n{REPORT_LINK}({report_url}?{layout.TRAINING_VIEW_QUERY}) has the answer, "
        f"once `sentiment-search report {study_name}` has written it. "
        f"[The trials]({layout.format_trials_url_fragment(experiment_id)}) are listed best first."
    ).strip()


def format_model_card(
    study_name: str, dataset: DatasetRecord, trial: TrialRecord, interval: tuple[float, float]
) -> str:
    """Return the model card of a tested `trial`. `interval` is its test score's 95% interval."""
    hyperparameters, sizes = trial.planned.hyperparameters, dataset.sizes
    (low, high), metric = interval, METRIC_NAMES[hyperparameters.metric]
    classes = [_format_code(name[:40]) for name in dataset.classes[:_MAX_LISTED_CLASSES]]
    if len(dataset.classes) > _MAX_LISTED_CLASSES:
        classes.append("...")
    assignments = [f"{name} = {format_level(value)}" for name, value in hyperparameters]
    training_count, refit_note, weight_note = sizes["train"], "", ""
    if trial.planned.role == "refit":
        training_count += sizes["validation"]
        refit_note = (
            " The score is from before the model was refitted on the training and validation sets."
        )
    if hyperparameters.class_weight != "none":
        weight_note = " Class weights make the model overestimate those of rare classes."
    unlabelled_note = ", and on unlabelled ones" if "unlabelled_digest" in trial.tags else ""
    return f"""\
# {study_name}: {_format_code(trial.name[:200])}

Takes raw strings, by themselves or as a column `text`.
Returns a `label`, and a probability for each of
{", ".join(classes)}.

## Data

Trained on {training_count:,} labelled texts of {_format_code(dataset.name)}{unlabelled_note}.
The data's digest is {dataset.digest}.

## Configuration

{", ".join(map(_format_code, assignments))}.
Seed {trial.planned.seed}; the weights are those of epoch {trial.best_epoch}.

## Scores

- Test {metric}: {trial.test_score:.2%} (95% confidence interval {low:.2%} to {high:.2%})
  on {dataset.tested_on}.
- Validation {metric}: {trial.val_score:.2%} on {sizes["validation"]:,} texts.{refit_note}
- Probabilities are calibrated on the validation set
  by temperature scaling (temperature {trial.metrics["temperature"]:.3g}).{weight_note}

## Limits

- The model was chosen for its validation score, so that score is optimistic. Quote the test score.
- Scores and calibration apply only to texts like the training data.
  The model assigns a class to any text, however unrelated.
- Texts are truncated to their first {hyperparameters.max_length:,} tokens.
  All out-of-vocabulary words map to one unknown token.
- The vocabulary has words that occur in several training texts, so it may have people's names.
"""


def _format_code(text: str) -> str:
    """Return `text` as a code span on one line, so that it is not interpreted as Markdown."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"
