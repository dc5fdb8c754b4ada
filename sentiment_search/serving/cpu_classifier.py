"""A classifier that predicts with the CPU engine."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import numpy as np

from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.serving.numpy_classifier import NumpyClassifier


class CpuClassifier(NumpyClassifier):
    """Predicts on all cores, and is thread-safe. Changes to `model` do not affect `predict`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        core_count, self._lock = loky.cpu_count(), threading.Lock()
        self._engine = CpuEngine(
            self._hyperparameters, self._weights, HostCallbacks(get_thread_count=lambda: core_count)
        )
        self.predict("")  # warm-up, so that the first prediction is not slower

    def _compute_logits(self, batches: list[np.ndarray]) -> Iterable[np.ndarray]:
        with self._lock:
            return [self._engine.predict_on_batch(ids) for ids in self._encode_batches(batches)]

    def _encode_batches(self, batches: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the token ids of `batches`, encoding the next batch in a background thread."""
        if len(batches) < 2:
            yield from map(self.encoder, batches)
            return
        with ThreadPoolExecutor(1) as executor:
            yield from executor.map(self.encoder, batches, buffersize=1)
