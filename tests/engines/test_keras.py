"""Tests the Keras engine against the Keras model, and its GPU paths without a GPU."""

import functools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

from sentiment_search.engines import devices
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.engines.keras import XLA_CHUNK_LENGTH, KerasEngine
from sentiment_search.engines.parity import assert_results_close, create_parity_case
from sentiment_search.errors import DeviceError
from sentiment_search.model.keras_model import build_model
from sentiment_search.study.trial import Hyperparameters
from tests import support


def test_steps_match_the_model_with_keras_loss_and_adam():
    hyperparameters = Hyperparameters(units=3, embedding_dim=4, bidirectional=False, clip_norm=0)
    case = create_parity_case(hyperparameters, [3, 1, 6, 2], class_count=3, step_count=3)
    case.steps.targets[:] /= case.steps.targets.sum(axis=1, keepdims=True)
    actual = case.compute_results(KerasEngine, HostCallbacks())
    model = build_model(hyperparameters, case.weights)
    loss, adam = keras.losses.CategoricalCrossentropy(from_logits=True), keras.optimizers.Adam()
    steps, losses = case.steps, []
    logits = np.asarray(model(steps.examples.build_padded_batch(np.arange(4))))
    for rows, learning_rate, embedding_rate in zip(
        steps.batches, steps.learning_rates, steps.embedding_rates, strict=True
    ):
        adam.learning_rate, old_embedding = learning_rate, model.get_weights()[0]
        with tf.GradientTape() as tape:
            losses.append(loss(steps.targets[rows], model(steps.examples.build_padded_batch(rows))))
        gradients = tape.gradient(losses[-1], model.weights)
        adam.apply([tf.convert_to_tensor(gradient) for gradient in gradients], model.weights)
        model.weights[0].assign(
            old_embedding + embedding_rate * (model.get_weights()[0] - old_embedding)
        )
    updates = [new - old for new, old in zip(model.get_weights(), case.weights, strict=True)]
    assert_results_close(
        actual, {"logits": [logits], "losses": [np.array(losses)], "weight updates": updates}, 1e-5
    )


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_lstm_and_gru_batches_meet_the_cudnn_requirements(cell, monkeypatch):
    empty_rows = [("<br />" * count, "bad") for count in range(1, 30)]
    rows = [*support.generate_reviews(120), *empty_rows]
    trainer = support.create_trainer(
        Hyperparameters(cell=cell, units=4, word_dropout=0.5, epochs=1), rows=rows
    )
    with mock.patch.object(
        trainer.engine, "train_on_batch", wraps=trainer.engine.train_on_batch
    ) as train_on_batch:
        assert len(list(trainer.run_epochs())) == 1
    for call in train_on_batch.call_args_list:
        rnn._assert_valid_mask(tf.constant(call.args[0].ids != 0))
    with pytest.raises(tf.errors.InvalidArgumentError):  # the assertion also runs on a CPU
        rnn._assert_valid_mask(tf.constant([[False, False]]))

    # With a mocked GPU, Keras must select the cuDNN kernel for both directions.
    kernel = mock.Mock(side_effect=NotImplementedError)
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    monkeypatch.setattr(rnn, f"_cudnn_{cell}", kernel)
    gpu, weights = devices.Device("keras", 0), trainer.engine.get_weights()
    engine = gpu.create_engine(trainer.hyperparameters, weights, HostCallbacks())
    engine.compute_logits(trainer.validation)
    assert kernel.call_count == 2


def test_xla_simple_rnn_pads_to_one_batch_size_and_whole_chunks():
    hyperparameters = Hyperparameters(cell="simple_rnn", units=3, embedding_dim=4, pooling="last")
    case = create_parity_case(hyperparameters, [3, 1, 2 * XLA_CHUNK_LENGTH + 1, 2], step_count=2)
    shapes = []
    gpu = devices.Device("keras", 0)
    assert gpu.get_training_path(hyperparameters) == "stock-xla"
    pad_for_xla = KerasEngine._pad_for_xla

    def record_shape(engine, ids):
        shapes.append(pad_for_xla(engine, ids).shape)
        return pad_for_xla(engine, ids)

    with mock.patch.object(KerasEngine, "_pad_for_xla", record_shape):
        assert_results_close(
            case.compute_results(gpu.create_engine, HostCallbacks()),
            case.compute_results(CpuEngine, HostCallbacks()),
            1e-4,
        )
    assert {batch_size for batch_size, _ in shapes} == {4}
    assert max(steps for _, steps in shapes) == 3 * XLA_CHUNK_LENGTH


def test_tensorflow_error_on_a_gpu_raises_device_error():
    case = create_parity_case(Hyperparameters(units=2, bidirectional=False), [2])
    engine = KerasEngine(case.hyperparameters, case.weights, HostCallbacks())
    engine._predict_function = mock.Mock(
        side_effect=tf.errors.ResourceExhaustedError(None, None, "OOM")
    )
    compute_logits = functools.partial(engine.compute_logits, case.steps.examples)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        compute_logits()
    with (
        mock.patch.object(tf.config, "get_visible_devices"),
        pytest.raises(DeviceError, match="OOM"),
    ):
        compute_logits()


def test_worker_selects_its_gpu_and_enables_memory_growth():
    with (
        mock.patch.object(tf, "config") as config,
        mock.patch("sentiment_search.engines.parity.check_parity"),
    ):
        config.list_physical_devices.return_value = ["a", "b"]
        config.experimental.get_device_details.return_value = {"device_name": "Model B"}
        assert (
            devices.initialize_device(devices.Device("keras", 1), HostCallbacks()).name
            == "gpu:1 Model B"
        )
        with pytest.raises(DeviceError, match="does not detect GPU 2"):
            devices.initialize_device(devices.Device("keras", 2), HostCallbacks())
    config.set_visible_devices.assert_called_once_with(["b"], "GPU")
    config.experimental.set_memory_growth.assert_called_once_with("b", True)
