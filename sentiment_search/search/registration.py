"""The stages that register a model: test scores, the export, a model version and its alias."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sentiment_search.analysis.ranking import select_best_per_cell
from sentiment_search.errors import UserError
from sentiment_search.events import Notice
from sentiment_search.execution.worker import Task
from sentiment_search.search.baseline_stage import submit_baseline
from sentiment_search.search.context import SweepContext
from sentiment_search.search.promotion import SweepState, decide_alias, requires_rescoring
from sentiment_search.search.rescoring import rescore_models
from sentiment_search.search.tasks import ExportTask, ScoreTestSetTask
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import MODEL_DIRECTORY, get_predictions_filename
from sentiment_search.tracking.evidence import read_misclassifications, read_test_predictions
from sentiment_search.tracking.layout import CHALLENGER_ALIAS
from sentiment_search.tracking.reader import ModelVersionRecord
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.registry import Champion

_MAX_LOGGED_TEXT_LENGTH = 20_000  # characters
_NO_TENSORFLOW = "Registering a model needs TensorFlow: install it, and run the command again."


@dataclass(frozen=True)
class Registration:
    """The result of `register_winner`."""

    winner: Champion | None
    message: str = ""
    """Why nothing new was registered, or why `winner` is not the champion."""


def register_provisional_champion(context: SweepContext) -> None:
    """If there is no champion, register the best trial so far, so that the user may stop here."""
    if context.registry.find_alias_holder():
        return
    if champion := register_winner(context, is_training_done=False).winner:
        context.listener(Notice(f"For now the champion is {champion.name}.", urgent=False))


def register_winner(context: SweepContext, *, is_training_done: bool) -> Registration:
    """Test the winner and each cell's best trials, register the winner, and give it an alias.

    `is_training_done` says whether every training stage has ended.
    """
    record = context.record
    best_per_cell = record.get_trials(select_best_per_cell(record.trials))
    if not (model := record.winning_model) or model.is_pruned:
        _score_and_register(context, None, best_per_cell)
        return Registration(None, "Nothing was registered, since no trial has a model to register.")
    version = _score_and_register(context, model, best_per_cell, is_last=is_training_done)
    if not version:
        return Registration(
            None, f"The trials are recorded, but nothing was registered. {_NO_TENSORFLOW}"
        )
    state = SweepState(
        is_complete=is_training_done and not (record.all_trials["status"] == "failed").any(),
        is_sampled=context.study.data.limit is not None,
        validation_count=context.inputs.dataset.sizes["validation"],
    )
    message = _assign_alias(context, version, state)
    _log_champion_scores(context)
    _log_misclassifications(context, model)
    return Registration(context.registry.describe_version(version), message)


def register_user_choice(context: SweepContext, trial: TrialRecord) -> Champion:
    """Test and register `trial`, and make it the champion until the user chooses another."""
    if not (version := _score_and_register(context, trial, [])):
        raise UserError(_NO_TENSORFLOW)
    context.registry.set_user_champion(version)
    _log_champion_scores(context)
    return context.registry.describe_version(version)


def _score_and_register(
    context: SweepContext,
    model: TrialRecord | None,
    other_trials: Sequence[TrialRecord],
    *,
    is_last: bool = False,
) -> ModelVersionRecord | None:
    """Give `model` and `other_trials` test scores, and `model` a version, where they have none.

    Return that version, or None if TensorFlow is missing. `is_last` says that no training follows,
    so the baseline may start while the export is still running.
    """
    pool, dataset = context.local_pool, context.inputs.dataset
    scratch_directory = context.work_directory / "registration"
    shutil.rmtree(scratch_directory, ignore_errors=True)

    def download_artifacts(trial: TrialRecord) -> Path:
        directory = scratch_directory / trial.run_id
        if directory.is_dir():
            return directory
        return context.record.download_artifacts(trial.run_id, directory)

    pool.deadline = context.budget.deadline
    version = context.registry.find_version(model.run_id) if model else None
    export_directory = scratch_directory / MODEL_DIRECTORY
    if model and not version:
        hyperparameters = model.planned.hyperparameters
        export = ExportTask(hyperparameters, dataset, download_artifacts(model), export_directory)
        pool.submit_tasks({"export": export})

    # The slowest come first, so that the workers finish together.
    trials = sorted(other_trials, key=lambda trial: -trial.metrics["val_seconds"])
    tasks: dict[str, Task] = {
        trial.run_id: ScoreTestSetTask(
            trial.planned.hyperparameters, dataset, download_artifacts(trial)
        )
        for trial in [model, *trials]
        if trial and trial.test_score is None and not trial.is_pruned
    }
    for run_id, scores in pool.run_tasks(tasks).items():
        predictions_path = scratch_directory / run_id / get_predictions_filename("test")
        context.recorder.log_test_scores(run_id, scores, predictions_path)
    context.reload_record(tasks)
    if version or not model:
        return version

    if is_last and pool.helper_count > 1:  # the export occupies one helper and one core
        submit_baseline(context)
    if not pool.wait_for_tasks(["export"])["export"]:
        return None
    model = context.record.ended_trials[model.key]  # now with its test scores
    scorer, probabilities = read_test_predictions(model)
    test_interval = scorer.compute_interval(probabilities.argmax(axis=1))
    return context.registry.create_version(context.record, model, export_directory, test_interval)


def _assign_alias(context: SweepContext, version: ModelVersionRecord, state: SweepState) -> str:
    """Give `version` its alias. Return a message for the user, or "" for a new champion."""
    registry, winner = context.registry, context.record.winner
    candidate, holder = registry.describe_version(version), registry.find_alias_holder()
    rescoring = None
    if holder and winner and requires_rescoring(candidate, holder, state):
        rescoring = rescore_models(context, winner, holder)
    decision = decide_alias(candidate, holder, state, rescoring)

    is_challenger = decision.alias == CHALLENGER_ALIAS
    if holder and not holder.sweep_choice:
        registry.record_user_choice()
    elif not is_challenger:
        registry.set_sweep_champion(version, is_provisional=decision.is_provisional)
    registry.set_challenger(version if is_challenger else None)

    if holder and is_challenger:
        return (
            f"Version {holder.version.number} stays the champion: {decision.reason}. To replace "
            f"it, run: sentiment-search promote {_quote_path(context.study)} {candidate.trial}"
        )
    if holder and holder.version.number == candidate.version and not holder.is_provisional:
        return "Nothing new was registered: the winner is the champion already."
    return ""


def _quote_path(study: Study) -> str:
    """Return the path of the study file as a shell argument."""
    path, working_directory = study.file, Path.cwd()
    if path.is_relative_to(working_directory):
        path = path.relative_to(working_directory)
    return shlex.quote(str(path))


def _log_champion_scores(context: SweepContext) -> None:
    """Log the champion's scores on the study's run, if they are from its data and metric."""
    champion = context.registry.get_champion()
    if champion and champion.is_scored_on(context.inputs.dataset.digest, context.record.metric):
        context.recorder.log_champion_scores(
            champion.metric, champion.val_score, champion.test_score
        )


def _log_misclassifications(context: SweepContext, model: TrialRecord) -> None:
    """Log the most confident errors of `model`, with their texts if `log_text` allows it."""
    errors = read_misclassifications(context.record, model)
    if context.study.data.logs_text:
        texts = context.inputs.dataset.read_split("test", ["text"])["text"]
        errors.insert(1, "text", texts[errors.index].str[:_MAX_LOGGED_TEXT_LENGTH])
    context.recorder.log_misclassifications(errors)
