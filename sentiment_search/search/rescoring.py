"""Scores a sweep's winner and a champion from other data on the same validation texts."""

import numpy as np
import pandas as pd

from sentiment_search.analysis.metrics import Scorer
from sentiment_search.search.context import SweepContext
from sentiment_search.search.promotion import Incomparable, PairedScores
from sentiment_search.search.tasks import PredictValidationTask
from sentiment_search.study.trial import MODEL_DIRECTORY, get_predictions_filename
from sentiment_search.tracking.artifacts import open_artifact
from sentiment_search.tracking.lookups import read_training_fingerprints
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.registry import AliasHolder

_MIN_TEXT_COUNT = 30  # or half of the validation set, if that is less


def rescore_models(
    context: SweepContext, winner: TrialRecord, holder: AliasHolder
) -> PairedScores | Incomparable:
    """Score `winner` and `holder` on the validation texts that `holder` has not trained on."""
    record, dataset, champion = context.record, context.inputs.dataset, holder.sweep_choice
    assert champion is not None
    run_id, location = champion.run_id, (holder.version.artifact_uri, f"data/{MODEL_DIRECTORY}")
    if champion.original != champion.trial:  # a refit is judged by the trial that it repeats
        run_ids = record.list_finished_run_ids(champion.original)
        run = record.reader.find_run(run_ids[0]) if run_ids else None
        if not run or not record.client.list_artifacts(run.id, MODEL_DIRECTORY):
            return Incomparable("the trial that its refit repeats is gone")
        run_id, location = run.id, (run.artifact_uri, MODEL_DIRECTORY)

    if (fingerprints := read_training_fingerprints(record.reader, run_id)) is None:
        return Incomparable("the store does not say which texts it trained on")
    validation = dataset.read_split("validation", ["fingerprint", "label"])
    is_unseen = ~np.isin(validation["fingerprint"].to_numpy(), fingerprints)
    if is_unseen.sum() < min(_MIN_TEXT_COUNT, len(validation) / 2):
        return Incomparable("it trained on nearly all of the validation texts")
    with open_artifact(*location) as model_directory:
        holder_labels = context.local_pool.run_task(PredictValidationTask(model_directory, dataset))
    if holder_labels is None:
        return Incomparable("its classes differ from the study's")

    with open_artifact(winner.artifact_uri, get_predictions_filename("validation")) as path:
        winner_labels = pd.read_csv(path).filter(regex="^p_").to_numpy().argmax(axis=1)
    scorer = Scorer(record.metric, validation["label"].to_numpy()[is_unseen])
    return PairedScores(
        candidate=scorer.score_predictions(winner_labels[is_unseen]),
        holder=scorer.score_predictions(holder_labels[is_unseen]),
        text_count=int(is_unseen.sum()),
    )
