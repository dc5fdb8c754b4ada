import numpy as np
import pytest

from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.training.scoring import compute_validation_metrics, predict_probabilities
from sentiment_search.training.trainer import compute_learning_rates
from sentiment_search.training.trial_runner import warm_up_engine
from tests import support

ALL_FEATURES = {
    **dict.fromkeys(("dropout", "embedding_dropout", "word_dropout", "adversarial"), 0.05),
    **{"averaging": 1, "weight_decay": 0.1, "schedule": "cosine", "self_training": 2},
    "batch_size": 8,
}
TRAIN_COUNT, VALIDATION_COUNT, UNLABELLED_COUNT = 216, 54, 200


def create_trainer(role=None, **overrides):
    defaults = {"units": 8, "embedding_dim": 8, "learning_rate": 0.03, "bidirectional": False}
    return support.create_trainer(Hyperparameters(**defaults | overrides), role=role)


def record_steps(engine):
    """Return a list that receives (step, weights after it) for each step that `engine` runs."""
    records, train_on_batch = [], engine.train_on_batch

    def train_and_record(step):
        result = train_on_batch(step)
        records.append((step, engine.get_weights()))
        return result

    engine.train_on_batch = train_and_record
    return records


def zero_and_freeze_weights(engine):
    engine.set_weights([np.zeros_like(array) for array in engine.get_weights()])
    engine.train_on_batch = lambda _: (1.0, 1.0)


def test_warm_up_does_not_change_the_weights():
    warm, cold = create_trainer(**ALL_FEATURES), create_trainer(**ALL_FEATURES)
    warm_up_engine(warm.engine, warm)
    assert len(list(warm.run_epochs(1))) == len(list(cold.run_epochs(1))) == 1
    np.testing.assert_equal(warm.state.last.weights, cold.state.last.weights)


def test_early_stopping_ends_after_patience_and_selects_the_best_epoch():
    trainer = create_trainer(epochs=20, patience=2)
    for epoch in trainer.run_epochs():
        if epoch.number == 3:
            zero_and_freeze_weights(trainer.engine)
    epochs = trainer.state.epochs
    best = max(epochs, key=lambda epoch: (epoch.val_accuracy, -epoch.val_loss))
    assert len(epochs) == best.number + 2
    assert epochs[-1].val_accuracy < 0.5
    trainer.engine.set_weights(trainer.state.selected.weights)
    probabilities = predict_probabilities(trainer.engine, trainer.validation)
    metrics = compute_validation_metrics(probabilities, trainer.validation.labels)
    assert metrics["val_loss"] == best.val_loss


def test_divergence_selects_the_last_finite_epoch():
    trainer = create_trainer()
    for epoch in trainer.run_epochs():
        if epoch.number == 2:
            trainer.engine.set_weights([np.nan * array for array in trainer.engine.get_weights()])
    assert trainer.state.diverged
    assert len(trainer.state.epochs) == trainer.state.selected.epoch.number == 2


def test_last_epoch_is_selected_without_early_stopping():
    trainer = create_trainer(epochs=3, patience=0)
    for epoch in trainer.run_epochs():
        if epoch.number == 2:
            zero_and_freeze_weights(trainer.engine)
    assert trainer.state.selected.epoch.number == 3
    assert trainer.state.selected.epoch.val_accuracy < trainer.state.epochs[1].val_accuracy


def test_embedding_is_unchanged_during_frozen_epochs():
    trainer = create_trainer(epochs=3, patience=0, frozen_epochs=2)
    initial_embedding = trainer.engine.get_weights()[0]
    embeddings = [trainer.state.last.weights[0] for _ in trainer.run_epochs()]
    is_unchanged = [np.array_equal(embedding, initial_embedding) for embedding in embeddings]
    assert is_unchanged == [True, True, False]


def test_word_dropout_replaces_the_requested_fraction_of_tokens_and_no_padding():
    trainer = create_trainer(word_dropout=0.25, epochs=1)
    records = record_steps(trainer.engine)
    list(trainer.run_epochs())
    ids = np.concatenate([step.ids.ravel() for step, _ in records])
    assert np.count_nonzero(ids) == trainer.state.token_count
    assert (ids == UNKNOWN_ID).sum() / trainer.state.token_count == pytest.approx(0.25, abs=0.03)


def test_averaging_validates_the_moving_average_and_does_not_affect_training():
    plain, averaged = create_trainer(epochs=2), create_trainer(epochs=2, averaging=0.5)
    averaged.seed = plain.seed
    averaged.engine.set_weights(plain.engine.get_weights())
    records = record_steps(averaged.engine)
    list(plain.run_epochs())
    list(averaged.run_epochs())
    kernels = np.array([weights[1] for _, weights in records])
    np.testing.assert_allclose(kernels[-1], plain.engine.get_weights()[1], atol=1e-4)
    average = averaged.state.last.weights[1]
    assert ((kernels.min(axis=0) - 1e-6 <= average) & (average <= kernels.max(axis=0) + 1e-6)).all()
    assert np.abs(average - kernels[-7:].mean(axis=0)).mean() < np.abs(average - kernels[-1]).mean()


def test_self_training_adds_unlabelled_texts_with_soft_targets_in_the_last_epochs():
    trainer, epoch_targets = create_trainer(self_training=1, epochs=6, patience=1), []
    records = record_steps(trainer.engine)
    for _ in trainer.run_epochs():
        epoch_targets.append(np.concatenate([step.targets for step, _ in records]))
        records.clear()
    assert list(map(len, epoch_targets)) == [TRAIN_COUNT] * 5 + [TRAIN_COUNT + UNLABELLED_COUNT]
    assert (epoch_targets[-1].max(axis=1) < 1).sum() > UNLABELLED_COUNT / 2
    unlabelled = support.create_unlabelled_texts(support.create_dataset())
    examples = unlabelled.load_examples(trainer.hyperparameters)
    predicted_labels = predict_probabilities(trainer.engine, examples).argmax(axis=1)
    assert (trainer.state.pseudo_labels.argmax(axis=1) == predicted_labels).mean() > 0.95


def test_refit_trains_on_the_validation_split_and_has_no_validation_scores():
    trainer = create_trainer(role="refit", epochs=9, patience=1)
    records = record_steps(trainer.engine)
    epochs = list(trainer.run_epochs(5))
    assert sum(len(step.ids) for step, _ in records) == 5 * (TRAIN_COUNT + VALIDATION_COUNT)
    assert np.isnan([epoch.val_accuracy for epoch in epochs]).all()
    assert trainer.state.selected.epoch.number == 5


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [1, 1, 1, 1]),
        ({"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"schedule": "cosine"}, [1, 0.854, 0.5, 0.146]),
        ({"schedule": "linear", "self_training": 2}, [1, 0.5, 1, 0.5]),
    ],
)
def test_learning_rate_follows_the_schedule(overrides, expected):
    rates = compute_learning_rates(Hyperparameters(learning_rate=1, **overrides), np.arange(4))
    assert rates.tolist() == pytest.approx(expected, abs=1e-3)


def test_balanced_class_weights_give_each_class_equal_total_weight():
    reviews = enumerate(support.generate_reviews(600))
    rows = [(text, label) for index, (text, label) in reviews if label == "good" or index % 4 == 0]
    hyperparameters = Hyperparameters(units=4, embedding_dim=4, class_weight="balanced")
    trainer = support.create_trainer(hyperparameters, rows=rows)
    examples, targets = trainer.training_set.get_epoch_data(None)
    np.testing.assert_allclose(targets.sum(axis=0), len(examples.labels) / 3, rtol=1e-5)
