"""The stages that train. Each lists its trials from the store, and trains those without a score."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sentiment_search.analysis.findings import Findings
from sentiment_search.analysis.ranking import select_best_per_cell, select_top_configurations
from sentiment_search.design.ordering import order_by_balance, order_tail_by_cost
from sentiment_search.design.planning import PlannedTrial, generate_finalist_seeds
from sentiment_search.design.space import SearchSpace
from sentiment_search.environment import suppress_native_stderr
from sentiment_search.errors import UserError
from sentiment_search.events import Notice
from sentiment_search.reporting.summary import format_verdicts
from sentiment_search.search.context import SweepContext
from sentiment_search.search.coordinator import Coordinator
from sentiment_search.search.progress import StageProgress
from sentiment_search.search.trial_source import PlannedSearch
from sentiment_search.study.schema import Level, Study
from sentiment_search.study.trial import METRIC_NAMES, compute_digest
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.study_record import StudyRecord

# A Bayesian search learns only from ended trials, so by default it runs in at least this many
# rounds, unless a round would then have fewer than this many trials.
_MIN_BAYESIAN_ROUNDS, _MIN_BAYESIAN_CONCURRENCY = 4, 4
_INHERITED_METRICS = (*(f"val_{metric}" for metric in METRIC_NAMES), "val_loss", "temperature")


def run_comparison(context: SweepContext) -> None:
    """Train the study's own trials: those of its plan, or those that its oracle selects."""
    study, record = context.study, context.record
    if search_digest := context.inputs.compute_search_digest(study):
        # The search's own trials come first, in case another search used their numbers since.
        earlier_plans = [
            *record.trials["planned"],
            *record.list_earlier_plans(study.search.method, role=None),
        ]
        _run_adaptive_search(context, study.name, study, search_digest, earlier_plans)
    elif not context.plan.keys() <= record.scored_trials.keys():  # ordering a large plan is slow
        _train_trials(context, study.name, order_by_balance(study, list(context.plan.values())))


def run_finalists(context: SweepContext) -> None:
    """Train the top `finalists` configurations again, for all their epochs and on new seeds."""
    study = context.study
    top_trials = select_top_configurations(context.record.trials, study.search.finalists)
    finalists = [
        dataclasses.replace(planned, seed=seed, role="finalist", stop_after=None)
        for seed in generate_finalist_seeds(study.seeds, study.search.finalist_seeds)
        for planned in top_trials["planned"]
    ]
    _train_trials(context, "Finalists", finalists)


def recommend_levels(context: SweepContext) -> dict[str, Level]:
    """Return each factor's recommended level. Send the verdicts if this sweep has trained."""
    findings = Findings(read_evidence(context.record))
    if context.trained_lineages:
        lines = ["", "The comparison has ended.", *format_verdicts(findings), ""]
        context.listener(Notice("\n".join(lines), urgent=False))
    return findings.recommended_levels


def run_tuning(context: SweepContext, levels: Mapping[str, Level]) -> None:
    """Run the search of `[champion]`, on the architecture that has the recommended `levels`."""
    study, recipe = context.study.create_tuning_study(levels), context.study.resolve_recipe(levels)
    space = SearchSpace(study)
    recipe_point = space.find_nearest_point(recipe)
    # The prefix covers the search space and the recipe, and the rest the trial count and inputs.
    # Only searches with the same prefix share their points, so an edited recipe starts afresh.
    single_trial = study.search.model_copy(update={"configurations": 1})
    space_digest = SearchSpace(study.model_copy(update={"search": single_trial})).digest
    prefix = f"{space_digest}-{compute_digest(recipe_point)}"
    search_digest = f"{prefix}-{compute_digest(context.inputs.compute_search_digest(study))}"

    # A complete search keeps its digest, even if an upgrade or an unused input has changed that.
    earlier_plans = list(context.record.tuning["planned"])  # of this plan, on any inputs
    points = [space.find_point(planned.hyperparameters, None) for planned in earlier_plans]
    scored_keys = context.inputs.index_by_key(earlier_plans).keys() & context.record.scored_trials
    is_in_space = points[:1] == [recipe_point] and None not in points
    if is_in_space and len(scored_keys) == space.configuration_count:
        return
    if context.record.tuning_digest != search_digest:
        context.recorder.start_tuning(search_digest)
        context.reload_record()
    tuning = context.record.tuning
    if (tuning["status"] != "failed").sum() == space.configuration_count:
        return  # without the slow import of keras-tuner
    earlier_plans = [
        *tuning["planned"],
        *earlier_plans,
        *context.record.list_earlier_plans(prefix, role="tuning"),
    ]
    _run_adaptive_search(context, "Tuning", study, search_digest, earlier_plans, recipe)


def retrain_pruned_trials(context: SweepContext) -> None:
    """Replace the runs of pruned trials whose models have to be registered or tested."""
    # On other hardware a retrained trial scores differently, so another pruned one may then win.
    while trials := _list_required_pruned_trials(context.record):
        search_digest = trials[0].search_digest  # a new run stays in its predecessor's search
        trials = [trial for trial in trials if trial.search_digest == search_digest]
        for trial in trials:
            context.record.client.delete_run(trial.run_id)
        context.reload_record(trial.run_id for trial in trials)
        planned_trials = [trial.planned for trial in trials]
        _train_trials(context, "Retraining pruned models", planned_trials, search_digest)


def run_refit(context: SweepContext) -> None:
    """Repeat the winner's training with the validation set added, up to its best epoch."""
    if not context.record.requires_refit or not (winner := context.record.winner):
        return
    planned = dataclasses.replace(winner.planned, role="refit", stop_after=winner.best_epoch)
    metrics = {name: winner.metrics[name] for name in _INHERITED_METRICS if name in winner.metrics}
    _train_trials(context, "Refit", [planned], inherited_metrics=metrics)
    status = context.record.ended_trials[context.inputs.build_trial(planned).key].status
    if status != "finished":
        context.listener(Notice(f"The refit {status}, so the model from before it is used."))


def _list_required_pruned_trials(record: StudyRecord) -> list[TrialRecord]:
    """Return the pruned ones among the winner and each cell's untested best trials."""
    best_per_cell = record.get_trials(select_best_per_cell(record.trials))
    required = [record.winner, *(trial for trial in best_per_cell if trial.test_score is None)]
    return list({trial.key: trial for trial in required if trial and trial.is_pruned}.values())


def _train_trials(
    context: SweepContext,
    title: str,
    planned_trials: Sequence[PlannedTrial],
    search_digest: str | None = None,
    inherited_metrics: Mapping[str, float] | None = None,
) -> None:
    """Train those of `planned_trials` that have no score, in order. `title` names the stage."""
    plan, scored = context.inputs.index_by_key(planned_trials), context.record.scored_trials
    pending = [planned for key, planned in plan.items() if key not in scored]
    if not pending:
        return
    description = f"{title}: {len(pending)} of {len(plan)} trials to train"
    worker_count = _start_workers(context, description, len(pending))
    fold_count = context.inputs.build_trial(pending[0]).fold_count
    progress = StageProgress(len(plan), fold_count=fold_count)
    for planned in pending:
        progress.add_trial(planned)
    for key in plan.keys() & scored.keys():
        progress.record_result(plan[key], scored[key].metrics)
    Coordinator(
        context=context,
        source=PlannedSearch(order_tail_by_cost(pending, worker_count)),
        progress=progress,
        worker_count=worker_count,
        search_digest=search_digest,
        inherited_metrics=inherited_metrics,
    ).run_trials()


def _run_adaptive_search(
    context: SweepContext,
    title: str,
    study: Study,
    search_digest: str,
    earlier_plans: Iterable[PlannedTrial],
    recipe: Mapping[str, Any] | None = None,
) -> None:
    """Train the trials that the oracle of `study` selects. See `AdaptiveSearch`."""
    method = study.search.method
    concurrency = trial_count = SearchSpace(study).configuration_count * len(study.seeds)
    if method == "bayesian" and not context.options.workers:
        round_size = max(_MIN_BAYESIAN_CONCURRENCY, trial_count // _MIN_BAYESIAN_ROUNDS)
        concurrency = min(trial_count, round_size)
    description = f"{title}: {method} search of {trial_count} trials"
    worker_count = _start_workers(context, description, concurrency)
    try:
        with suppress_native_stderr():  # keras-tuner loads TensorFlow
            from sentiment_search.search.adaptive import AdaptiveSearch, count_trials_and_epochs
    except ImportError as error:
        raise UserError(f"A {method} search needs keras-tuner: {error}") from None
    run_count, epoch_count = count_trials_and_epochs(study)  # with Hyperband's promotions
    Coordinator(
        context=context,
        source=AdaptiveSearch(study, earlier_plans, recipe),
        progress=StageProgress(run_count, unplanned_epochs=epoch_count),
        worker_count=worker_count,
        search_digest=search_digest,
    ).run_trials()


def _start_workers(context: SweepContext, description: str, max_count: int) -> int:
    """Reserve up to `max_count` worker slots, announce the stage, and return the slot count."""
    worker_count, dataset = context.training_pool.reserve_slots(max_count), context.inputs.dataset
    message = (
        f"{description}, {worker_count} at a time, on {dataset.name} ({dataset.sizes['train']:,} "
        f"training texts, {dataset.sizes['validation']:,} validation)."
    )
    context.listener(Notice(message, urgent=False))
    return worker_count
