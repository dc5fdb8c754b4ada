"""A `keras_tuner.HyperModel` with a study's search space, model and training loop."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import keras
import keras_tuner

from sentiment_search import environment
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.design.space import SearchSpace
from sentiment_search.engines.compiled import UNSUPPORTED_HYPERPARAMETERS, CompiledEngine
from sentiment_search.engines.devices import get_current_device
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.errors import UserError
from sentiment_search.events import log_notices
from sentiment_search.execution import capacity
from sentiment_search.model.keras_model import build_model
from sentiment_search.search.inputs import fetch_inputs
from sentiment_search.search.oracles import declare_space
from sentiment_search.search.sweep import promote_trial
from sentiment_search.search.tuner_runs import log_trial
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import Epoch, Hyperparameters
from sentiment_search.tracking.registry import Champion
from sentiment_search.training.trainer import Trainer
from sentiment_search.training.trial_runner import create_initial_weights, create_trainer


@dataclasses.dataclass(frozen=True)
class _ModelSnapshot:
    """The parts of a model that a subclass of `HyperModel` may change after `build`."""

    layers: list[keras.Layer]
    trainable_flags: list[bool]
    optimizer: keras.Optimizer
    loss: keras.Loss

    @classmethod
    def from_model(cls, model: keras.Model) -> _ModelSnapshot:
        flags = [layer.trainable for layer in model.layers]
        return cls(list(model.layers), flags, model.optimizer, model.loss)


class HyperModel(keras_tuner.HyperModel):
    """Trains on the data of `study` with its first seed, in this process, and logs to MLflow.

    hypermodel = ss.HyperModel(study)
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=10)
    tuner.search()
    hypermodel.register(tuner)
    """

    def __init__(self, study: Study) -> None:
        super().__init__(name=study.name)
        self._study = study
        self._inputs = fetch_inputs(study, offline=environment.is_offline(), listener=log_notices)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """Return the compiled, untrained Keras model for `hp`, which maps token ids to logits."""
        planned = self._plan_trial(hp)
        hyperparameters = planned.hyperparameters
        data = self._inputs.get_trial_data(hyperparameters)
        weights, _ = create_initial_weights(self._inputs.build_trial(planned), data)
        model = build_model(hyperparameters, weights)
        if len(weights[-1]) == 1:  # one logit
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
        else:
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(hyperparameters.learning_rate), loss)
        model.initial_snapshot = _ModelSnapshot.from_model(model)
        return model

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        *data: Any,
        callbacks: Iterable[keras.callbacks.Callback] = (),
        epochs: int | None = None,
        initial_epoch: int = 0,
        verbose: object = None,
        **kwargs: Any,
    ) -> dict[str, float]:
        """Train `model` for `epochs` (default: the study's), and restore its best epoch."""
        if data or kwargs:
            raise keras_tuner.errors.FatalValueError(
                "This HyperModel trains on its study's data and with its settings. Call "
                "search() with no arguments but epochs and callbacks."
            )
        planned = self._plan_trial(hp, epochs and epochs - initial_epoch)
        trainer = self._create_trainer(planned, model, is_unmodified=_is_unmodified(model))
        with contextlib.closing(trainer.engine):
            _train_with_callbacks(trainer, model, list(callbacks), initial_epoch)
        has_original_layers = _has_original_layers(model)
        log_trial(self._study, self._inputs, planned, trainer, with_model=has_original_layers)
        if not (selected := trainer.state.selected):
            raise keras_tuner.errors.FailedTrialError("The trial diverged in its first epoch.")
        model.set_weights(selected.weights)
        return _get_validation_logs(selected.epoch, planned.hyperparameters.objective)

    def register(self, tuner: keras_tuner.Tuner) -> Champion:
        """Make the best model of `tuner` the study's champion, which takes raw text."""
        [hp], [model] = tuner.get_best_hyperparameters(), tuner.get_best_models()
        if not _has_original_layers(model):
            raise UserError(
                "This model cannot be registered: its layers differ from those of HyperModel.build."
            )
        planned = self._plan_trial(hp)
        # Nothing is trained here, so a custom optimizer or loss makes no difference.
        trainer = self._create_trainer(planned, model, is_unmodified=True)
        with contextlib.closing(trainer.engine):
            trainer.adopt_weights(model.get_weights())
        key = log_trial(self._study, self._inputs, planned, trainer, with_model=True)
        offline = environment.is_offline()
        return promote_trial(self._study, key, offline=offline, listener=log_notices)

    def _plan_trial(
        self, hp: keras_tuner.HyperParameters, epoch_count: int | None = None
    ) -> PlannedTrial:
        choices = declare_space(SearchSpace(self._study), hp)
        hyperparameters = self._study.resolve_hyperparameters(choices)
        if epoch_count:
            hyperparameters = hyperparameters.model_copy(update={"epochs": epoch_count})
        seed = self._study.seeds[0]
        return PlannedTrial(
            choices=choices, hyperparameters=hyperparameters, seed=seed, role="own_tuner"
        )

    def _create_trainer(
        self, planned: PlannedTrial, model: keras.Model, *, is_unmodified: bool
    ) -> Trainer:
        """Use this device's engine if `model` `is_unmodified`, and otherwise `CompiledEngine`."""
        hyperparameters, trial = planned.hyperparameters, self._inputs.build_trial(planned)
        host = HostCallbacks(get_thread_count=functools.cache(capacity.get_core_count))
        data = self._inputs.get_trial_data(hyperparameters)
        if is_unmodified:
            engine = get_current_device().create_engine(hyperparameters, model.get_weights(), host)
            return create_trainer(trial, data, engine, host)
        defaults = Hyperparameters()
        for name in UNSUPPORTED_HYPERPARAMETERS:
            if (value := getattr(hyperparameters, name)) != getattr(defaults, name):
                raise keras_tuner.errors.FatalValueError(
                    f"A model with a custom optimizer, loss or layers cannot train with {name} = "
                    f"{value}. Remove that from the study, or keep the model as HyperModel.build "
                    "returns it."
                )
        return create_trainer(trial, data, CompiledEngine(hyperparameters, model, host), host)


def _train_with_callbacks(
    trainer: Trainer, model: keras.Model, callbacks: list[Any], initial_epoch: int
) -> None:
    """Run the epochs of `trainer`, and call the Keras `callbacks` on `model` around each."""
    hyperparameters, state = trainer.hyperparameters, trainer.state
    callback_list = keras.callbacks.CallbackList(
        callbacks, model=model, epochs=initial_epoch + hyperparameters.epochs, verbose=0
    )
    model.stop_training = False
    callback_list.on_train_begin()
    while not model.stop_training and not trainer.is_finished():
        epoch_index = initial_epoch + len(state.epochs)
        callback_list.on_epoch_begin(epoch_index)
        learning_rate = float(model.optimizer.learning_rate)  # a callback may have set it
        trainer.learning_rate_factor = learning_rate / hyperparameters.learning_rate
        if not (epoch := next(trainer.run_epochs(), None)):
            break
        assert state.last
        # Callbacks see the validated weights, which with `averaging` are not the training weights.
        training_weights = trainer.engine.get_weights()
        model.set_weights(state.last.weights)
        logs = {"loss": epoch.loss} | _get_validation_logs(epoch, hyperparameters.objective)
        callback_list.on_epoch_end(epoch_index, logs)
        model.set_weights(training_weights)
    callback_list.on_train_end()


def _has_original_layers(model: keras.Model) -> bool:
    snapshot = getattr(model, "initial_snapshot", None)
    return snapshot is not None and bool(snapshot.layers == model.layers)


def _is_unmodified(model: keras.Model) -> bool:
    return _has_original_layers(model) and model.initial_snapshot == _ModelSnapshot.from_model(
        model
    )


def _get_validation_logs(epoch: Epoch, objective: str) -> dict[str, float]:
    return {
        "val_accuracy": epoch.val_accuracy,
        "val_loss": epoch.val_loss,
        objective: epoch.val_score,
    }
