"""A sweep's last stage, the linear baseline. It never delays the winner's registration."""

from sentiment_search.errors import UserError
from sentiment_search.events import Notice
from sentiment_search.search.context import SweepContext
from sentiment_search.search.tasks import BaselineTask
from sentiment_search.training.baseline import LinearBaseline

_TASK_NAME = "baseline"


def submit_baseline(context: SweepContext) -> None:
    """Start training the baseline in a helper process, if that is necessary. Do not wait for it."""
    baseline, pool = _find_unrecorded_baseline(context), context.local_pool
    if not baseline or pool.has_task(_TASK_NAME) or baseline.is_cached:
        return
    message = "Training the linear baseline, once."
    if context.record.find_baseline():
        message = "Training the linear baseline again: the stored one is from an earlier release."
    context.listener(Notice(message, urgent=False))
    pool.submit_tasks({_TASK_NAME: BaselineTask(baseline)})


def run_baseline(context: SweepContext) -> None:
    """Train and record the baseline, unless it is disabled or the store has it."""
    if not (baseline := _find_unrecorded_baseline(context)):
        return
    context.local_pool.deadline = context.budget.deadline
    submit_baseline(context)
    try:
        if context.local_pool.has_task(_TASK_NAME):
            context.local_pool.wait_for_tasks([_TASK_NAME])
    except UserError as error:
        raise UserError(
            f"The linear baseline failed: {str(error).rstrip('.')}. The sweep's other results "
            "are stored. Sweep again, or set baseline = false in [search]."
        ) from error
    context.recorder.log_baseline(*baseline.load_results(), baseline.directory, baseline.kind)


def _find_unrecorded_baseline(context: SweepContext) -> LinearBaseline | None:
    """Return the study's baseline, or None if it is disabled or has an up-to-date run."""
    record, tokenizers = context.record, context.inputs.tokenizers
    if not context.study.search.baseline:
        return None
    if (stored := record.find_baseline()) and not stored.is_outdated:
        return None
    tokenizer = "words" if "words" in tokenizers else min(tokenizers)
    return LinearBaseline(
        context.inputs.dataset, tokenizer, record.metric, refit=record.requires_refit
    )
