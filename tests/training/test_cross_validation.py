import numpy as np

from sentiment_search.data.trial_data import TrialData
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.study.trial import Hyperparameters, Trial
from sentiment_search.training.cross_validation import cross_validate
from sentiment_search.training.trial_runner import create_initial_weights, create_trainer
from tests import support


def compute_out_of_fold_accuracy(rows):
    dataset = support.create_dataset(rows)
    hyperparameters = Hyperparameters(cell="gru", units=16, learning_rate=0.03, epochs=8)
    trial = Trial(hyperparameters=hyperparameters, seed=1, data_digest="")
    data = TrialData(dataset=dataset)
    weights, _ = create_initial_weights(trial, data)

    def create_fold_trainer(excluded_mask, _):
        engine = CpuEngine(hyperparameters, weights, HostCallbacks())
        return create_trainer(trial, data, engine, HostCallbacks(), excluded_mask)

    predicted_labels = cross_validate(dataset, 4, 8, create_fold_trainer)
    return (predicted_labels[-1] == dataset.read_split("train", ["label"])["label"]).mean()


def test_fold_model_trains_on_neither_its_texts_nor_their_duplicates():
    assert compute_out_of_fold_accuracy(support.generate_reviews()) > 0.95
    # The labels are random, so only a model that has seen a text can predict it.
    labels = np.random.default_rng(0).choice(["a", "b"], 200)
    rows = [(f"w{n} w{n + 1} x{n // 2 * 7 % 100}y", label) for n, label in enumerate(labels)]
    assert compute_out_of_fold_accuracy(rows * 3) < 0.65
