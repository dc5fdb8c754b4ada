"""Explains why a sweep trains trials again although the study file has not changed."""

import importlib.metadata
from collections.abc import Iterable

from sentiment_search.design.planning import PlannedTrial
from sentiment_search.events import Listener, Notice
from sentiment_search.study.trial import Trial
from sentiment_search.tracking import layout
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.records import TrialRecord


class RetrainingExplainer:
    """Tells `listener` why a trial's key differs from that of its match among `scored_trials`."""

    def __init__(self, scored_trials: Iterable[TrialRecord], listener: Listener) -> None:
        self._listener, self._sent_reasons = listener, set[str]()
        self._scored_trials = {get_identity(trial.planned): trial for trial in scored_trials}

    def explain_trial(self, trial: Trial) -> None:
        """Send a notice if `trial` was trained before under another key, once for each reason."""
        if not (stored := self._scored_trials.get(get_identity(trial))):
            return
        if (reason := _find_reason(trial, stored)) not in self._sent_reasons:
            self._sent_reasons.add(reason)
            self._listener(Notice(f"Trials with stored results are trained again: {reason}."))


def explain_new_data(reader: StoreReader, study_name: str, data_digest: str) -> Notice | None:
    """Return a notice if the study was last swept on other data, and never on `data_digest`."""
    experiment = reader.find_experiment(study_name)
    run_id = experiment.tags.get(layout.CURRENT_RUN_TAG) if experiment else None
    if not (experiment and run_id and (last_run := reader.find_run(run_id))):
        return None
    if last_run.tags["data_digest"] == data_digest:
        return None
    if next(iter(reader.list_runs(experiment.id, {"data_digest": data_digest})), None):
        return None
    message = "All trials are trained: the texts, labels or split differ from the last sweep's."
    release = last_run.tags.get("version.sentiment_search")
    if release and release != importlib.metadata.version("sentiment_search"):
        message += f" Its data was read by release {release}; see Upgrading in the changelog."
    return Notice(message, urgent=False)


def get_identity(trial: Trial | PlannedTrial) -> tuple[object, ...]:
    """Return the parts of a trial's key that do not depend on its inputs."""
    return trial.hyperparameters.key, trial.seed, trial.role, trial.stop_after


def _find_reason(trial: Trial, stored: TrialRecord) -> str:
    if trial.withholds_words and "withholds_words" not in stored.tags:
        return "an earlier release kept possibly private words in their vocabularies"
    if trial.vectors_digest != stored.tags.get("vectors_digest"):
        return "their word vectors differ, because the source has changed or after an upgrade"
    if trial.unlabelled_digest != stored.tags.get("unlabelled_digest"):
        return "the unlabelled texts have changed"
    return "cross_validation has changed, or this release trains them differently"
