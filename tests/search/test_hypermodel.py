import keras
import keras_tuner
import numpy as np
import pytest

import sentiment_search as ss
from sentiment_search.model.classifier import compute_probabilities
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.study_record import read_study
from tests import support

STUDY = 'data.source = "reviews.csv"\nfixed = { units = 6, learning_rate = 0.02, epochs = 2 }'


def run_one_trial(hypermodel, **options):
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=1, overwrite=True)
    tuner.search(verbose=0, **options)
    [trial] = tuner.oracle.trials.values()
    assert trial.status == "COMPLETED"
    return tuner


def read_validation_losses():
    record = read_study("study")
    curve = record.client.get_metric_history(
        record.follow_up_trials["run_id"].iloc[0], "epoch_val_loss"
    )
    return [point.value for point in curve]


def test_callbacks_set_the_learning_rate_and_write_tensorboard_logs(tmp_path):
    support.write_reviews("reviews.csv")
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * (epoch < 2)),
        keras.callbacks.ReduceLROnPlateau(),
        keras.callbacks.TensorBoard("boards"),
    ]
    run_one_trial(ss.HyperModel(support.create_study(STUDY)), epochs=3, callbacks=callbacks)
    first, second, third = read_validation_losses()
    assert first > second == third
    assert list(tmp_path.glob("boards/**/validation/events*"))


def test_subclass_trains_with_custom_optimizer_unless_a_hyperparameter_is_unsupported():
    class SgdHyperModel(ss.HyperModel):
        def build(self, hp):
            model = super().build(hp)
            model.compile(keras.optimizers.SGD(hp.Fixed("rate", rate)), model.loss)
            return model

    support.write_reviews("reviews.csv")
    for rate in (0.0, 1.0):
        run_one_trial(SgdHyperModel(support.create_study(STUDY)))
        first, second = read_validation_losses()
        assert (first == second) == (rate == 0)
    with pytest.raises(keras_tuner.errors.FatalValueError, match="cannot train with adversarial"):
        run_one_trial(SgdHyperModel(support.create_study(STUDY.replace("epochs", "adversarial"))))


def test_tuner_trials_are_logged_and_the_best_model_is_registered():
    dataset = support.create_dataset()
    study = support.create_study(
        'data.source = "reviews.csv"\ncompare.cell = ["lstm", "gru"]\nsearch.method = "random"\n'
        "tune.learning_rate = { min = 0.01, max = 0.03 }\nfixed = { units = 6, averaging = 0.5 }"
    )
    tuner = keras_tuner.RandomSearch(ss.HyperModel(study), "val_accuracy", max_trials=2, seed=1)
    tuner.search(epochs=3, verbose=0)
    assert [trial.status for trial in tuner.oracle.trials.values()] == ["COMPLETED"] * 2
    assert set(tuner.get_best_hyperparameters()[0].values) == {"cell", "learning_rate"}

    [best], [model] = tuner.oracle.get_best_trials(), tuner.get_best_models()
    validation = dataset.load_examples("validation", Hyperparameters())
    logits = np.asarray(model(validation.build_padded_batch(np.arange(len(validation.labels)))))
    accuracy = (compute_probabilities(logits).argmax(axis=1) == validation.labels).mean()
    assert accuracy == best.score > 0.9

    assert read_study("study").follow_up_trials["role"].tolist() == ["own_tuner"] * 2
    assert tuner.hypermodel.register(tuner).val_accuracy == best.score
    assert ss.load_best(study).predict("the plot was superb")["label"].tolist() == ["good"]

    with pytest.raises(keras_tuner.errors.FatalValueError, match="its study's data"):
        tuner.hypermodel.fit(best.hyperparameters, model, np.ones((2, 2)))
