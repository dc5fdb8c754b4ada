import dataclasses
import hashlib
import pickle
from pathlib import Path

import numpy as np
import pytest

from sentiment_search.data.trial_data import TrialData
from sentiment_search.engines.devices import Device
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.events import Notice
from sentiment_search.study.trial import Epoch, Hyperparameters, TrainingResumed, Trial
from sentiment_search.training import checkpoint
from sentiment_search.training.checkpoint import (
    UnusableCheckpointError,
    restore_checkpoint,
    save_checkpoint,
)
from sentiment_search.training.trial_runner import TrialContext, run_trial
from tests import support

PATH = Path("checkpoint")
DEVICE = Device("cpu")
SMALL_MODEL = {"units": 8, "embedding_dim": 8, "learning_rate": 0.03, "bidirectional": False}
ALL_FEATURES = {
    **dict.fromkeys(("dropout", "embedding_dropout", "word_dropout", "adversarial"), 0.05),
    **{"averaging": 1, "weight_decay": 0.1, "schedule": "cosine", "self_training": 2},
}


class TouchesFileWhenUnpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def create_trainer(role=None, **overrides):
    return support.create_trainer(Hyperparameters(**SMALL_MODEL | overrides), role=role)


def write_checkpoint(trainer, stop_epoch):
    list(trainer.run_epochs(stop_epoch))
    save_checkpoint(PATH, trainer, trainer.engine, "cpu")


def get_full_state(engine, state):
    optimizer_state = engine.get_optimizer_state()
    return [dataclasses.asdict(state), dataclasses.asdict(optimizer_state), engine.get_weights()]


def run_to_epoch(stop_epoch, name):
    """Run a trial with output in the directory `name`. Return its messages and probabilities."""
    dataset, messages = support.create_dataset(), []
    trial = Trial(
        hyperparameters=Hyperparameters(**SMALL_MODEL, epochs=4, patience=0, dropout=0.1),
        seed=1,
        data_digest=dataset.digest,
        stop_after=stop_epoch,
    )
    context = TrialContext(
        device=DEVICE,
        host=HostCallbacks(),
        read_clocks=dict,
        checkpoint_path=PATH,
        output_directory=Path(name),
        send_message=messages.append,
    )
    run_trial(trial, TrialData(dataset=dataset), context)
    return messages, np.load(f"{name}/check.npy")


@pytest.mark.parametrize(
    "overrides", [{}, ALL_FEATURES, {"role": "refit"}], ids=["plain", "all_features", "refit"]
)
def test_resumed_training_equals_uninterrupted_training(overrides):
    original, resumed = (create_trainer(patience=4, **overrides) for _ in range(2))
    original.read_clocks = iter({"cpu_seconds": tick / 3} for tick in range(8)).__next__
    write_checkpoint(original, 3)
    resumed.state = restore_checkpoint(PATH, resumed.engine, "cpu", None)
    np.testing.assert_equal(
        get_full_state(resumed.engine, resumed.state),
        get_full_state(original.engine, original.state),
    )
    [expected], [actual] = original.run_epochs(), resumed.run_epochs()
    assert (actual.number, actual.loss) == (4, expected.loss)
    np.testing.assert_equal(resumed.state.last.weights, original.state.last.weights)


def test_best_epoch_is_restored_when_it_is_not_the_last():
    trainer = create_trainer(patience=4)
    list(trainer.run_epochs(2))
    trainer.engine.set_weights([np.zeros_like(array) for array in trainer.engine.get_weights()])
    write_checkpoint(trainer, 3)
    state = restore_checkpoint(PATH, trainer.engine, "cpu", None)
    assert state.best.epoch.number < state.last.epoch.number
    np.testing.assert_equal(vars(state.best), vars(trainer.state.best))


def test_checkpoint_from_other_hardware_a_later_epoch_or_another_format_is_rejected(monkeypatch):
    write_checkpoint(trainer := create_trainer(), 2)
    with pytest.raises(UnusableCheckpointError, match="written on cpu, not gpu"):
        restore_checkpoint(PATH, trainer.engine, "gpu", None)
    with pytest.raises(UnusableCheckpointError, match="at epoch 2, past epoch 1"):
        restore_checkpoint(PATH, trainer.engine, "cpu", 1)
    monkeypatch.setattr(checkpoint, "_FORMAT_VERSION", 0)
    with pytest.raises(UnusableCheckpointError, match=r"has format \d+, not 0"):
        restore_checkpoint(PATH, trainer.engine, "cpu", None)


def test_truncated_or_bit_flipped_checkpoint_never_restores_a_wrong_state():
    write_checkpoint(trainer := create_trainer(), 1)
    content, expected = PATH.read_bytes(), get_full_state(trainer.engine, trainer.state)
    offsets, rejected_count = range(0, len(content), len(content) // 150), 0
    for offset in offsets:
        PATH.write_bytes(content[:offset])
        with pytest.raises(UnusableCheckpointError, match="corrupt"):
            restore_checkpoint(PATH, trainer.engine, "cpu", None)
        PATH.write_bytes(content[:offset] + bytes([content[offset] ^ 8]) + content[offset + 1 :])
        try:
            state = restore_checkpoint(PATH, trainer.engine, "cpu", None)
        except UnusableCheckpointError:
            rejected_count += 1
        else:  # the bit is in an unused zip field, such as a timestamp
            np.testing.assert_equal(get_full_state(trainer.engine, state), expected)
    assert rejected_count > 0.8 * len(offsets)


def test_failed_save_keeps_the_previous_checkpoint():
    write_checkpoint(trainer := create_trainer(), 1)
    content = PATH.read_bytes()
    trainer.state.pseudo_labels = np.array([object()])  # fails after other members are written
    with pytest.raises(ValueError, match="allow_pickle"):
        write_checkpoint(trainer, 2)
    assert PATH.read_bytes() == content


def test_promoted_trial_resumes_and_equals_an_uninterrupted_one():
    _, expected = run_to_epoch(3, "uninterrupted")
    PATH.unlink()
    run_to_epoch(1, "first_round")
    messages, actual = run_to_epoch(3, "promoted")
    assert list(map(type, messages)) == [TrainingResumed, Epoch, Epoch]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("file_format", "reason"), [("legacy", "pickle from an older release"), ("npz", "corrupt")]
)
def test_trial_restarts_with_a_notice_and_never_unpickles(file_format, reason):
    _, expected = run_to_epoch(2, "uninterrupted")
    if file_format == "legacy":
        content = pickle.dumps(TouchesFileWhenUnpickled(), protocol=5)
        PATH.write_bytes(hashlib.sha1(f"4 {DEVICE.hardware}".encode() + content).digest() + content)
    else:
        with PATH.open("wb") as file:
            np.savez(file, metadata=np.array(TouchesFileWhenUnpickled()))
    messages, actual = run_to_epoch(2, "restarted")
    assert list(map(type, messages)) == [Notice, Epoch, Epoch]
    assert reason in messages[0].text
    assert not Path("unpickled").exists()
    np.testing.assert_array_equal(actual, expected)
