"""Logs a trial of a user's own keras-tuner to the study's experiment, with the role `own_tuner`."""

import dataclasses
import hashlib
import tempfile
from pathlib import Path

from sentiment_search.design.planning import PlannedTrial, plan_trials
from sentiment_search.search.inputs import Inputs
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import Status, TrialResult
from sentiment_search.tracking.locking import open_for_writing
from sentiment_search.tracking.lookups import NotSweptError
from sentiment_search.tracking.recording import record_sweep
from sentiment_search.tracking.study_record import read_last_sweep
from sentiment_search.training.trainer import Trainer
from sentiment_search.training.trial_runner import save_trial


def log_trial(
    study: Study, inputs: Inputs, planned: PlannedTrial, trainer: Trainer, *, with_model: bool
) -> str:
    """Log the result of `trainer`, unless the store has it, and return the trial's key.

    Without `with_model`, only its scores are logged.
    """
    state, objective = trainer.state, planned.hyperparameters.objective
    # The hyperparameters do not cover callbacks or a custom optimizer, so the key has the weights.
    weights = state.selected.weights if state.selected else []
    weights_digest = hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()
    trial = dataclasses.replace(inputs.build_trial(planned), weights_digest=weights_digest)
    with open_for_writing(study) as (reader, _), tempfile.TemporaryDirectory() as directory:
        try:
            record = read_last_sweep(reader, study.name)
        except NotSweptError:
            record = None
        if record and trial.key in record.ended_trials:
            return trial.key
        metrics = {}
        if with_model:
            metrics = save_trial(trainer, inputs.dataset, Path(directory))
        elif selected := state.selected:
            metrics = {objective: selected.epoch.val_score, "val_loss": selected.epoch.val_loss}
            metrics["epochs_run"] = 0  # marks a run that has no model to load
        status: Status = "diverged" if state.diverged else "finished"
        has_plan = record and record.dataset.digest == inputs.dataset.digest
        plan = None if has_plan else inputs.index_by_key(plan_trials(study))
        search_digest = inputs.compute_search_digest(study)
        with record_sweep(reader.client, study, plan, inputs.dataset, search_digest) as recorder:
            run_id = recorder.start_trial(planned, trial)
            recorder.log_epochs(run_id, state.epochs, objective)
            result = TrialResult(status=status, metrics=metrics, tags={})
            recorder.end_trial(run_id, result, Path(directory))
    return trial.key
