"""Engine selection: initializes a process for one engine on one device, and creates engines.

The engines are imported lazily, so that a process loads only its own engine's libraries.
"""

import importlib.util
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from llvmlite.binding import get_host_cpu_name

from sentiment_search.data.examples import Examples
from sentiment_search.design.memory_limits import estimate_training_bytes
from sentiment_search.engines.cuda.launch_config import MAX_UNITS
from sentiment_search.engines.cuda.layout import MemoryLayout, count_total_bytes
from sentiment_search.engines.interface import HostCallbacks, ResumableEngine
from sentiment_search.environment import KERAS_OPTIONAL_MODULES, hide_modules
from sentiment_search.errors import DeviceError, EngineError
from sentiment_search.study.trial import Hyperparameters

EngineName = Literal["cpu", "cuda", "keras"]
ENGINE_LABELS = {"cpu": "CPU kernels", "cuda": "CUDA kernels", "keras": "Keras layers"}

_INSTALL_HINT = "install the gpu extra (`make install GPU=1`)"
_KERAS_TOLERANCE = 3e-2  # TensorFlow's TF32 matmuls have a 10-bit mantissa
_TENSORFLOW_BYTES = 2**30  # TensorFlow's fixed memory overhead per process
_HOST_WEIGHT_COPIES = 10  # the initial, best, last and averaged weights, and a checkpoint
_LINEAR_BYTES_PER_TOKEN = 100  # host memory of self-training's linear model


@dataclass(frozen=True)
class MemoryEstimate:
    """A task's peak use of GPU memory and of host memory."""

    gpu_bytes: int
    host_bytes: int


@dataclass(frozen=True)
class Device:
    """An engine on the GPU `gpu_index`, or on the CPU if that is None.

    `initialize_device` sets `gpu_name` and `free_bytes`, the GPU's free memory at start-up.
    """

    engine: EngineName
    gpu_index: int | None = None
    gpu_name: str = ""
    free_bytes: float = math.inf

    @property
    def name(self) -> str:
        """The value of the MLflow tag `device`."""
        return "cpu" if self.gpu_index is None else f"gpu:{self.gpu_index} {self.gpu_name}".strip()

    @property
    def hardware(self) -> str:
        """The value of the MLflow tag `hardware`. Only timings with equal tags are comparable."""
        if self.gpu_index is not None:
            return self.gpu_name + (", cuda" if self.engine == "cuda" else "")
        return f"cpu {get_host_cpu_name()}" + (", stock" if self.engine == "keras" else "")

    def estimate_memory(
        self, hyperparameters: Hyperparameters, class_count: int, splits: Sequence[Examples]
    ) -> MemoryEstimate | None:
        """Return a model's memory use on `splits`, or None if a layer is too wide for `cuda`."""
        lengths = np.concatenate([split.lengths for split in splits])
        vocabulary_size, max_length = splits[0].vocabulary_size, int(lengths.max())
        if self.gpu_index is None:
            host_bytes = estimate_training_bytes(hyperparameters, vocabulary_size, max_length)
            return MemoryEstimate(0, host_bytes)
        if self.engine == "cuda" and max(hyperparameters.widths) > MAX_UNITS:
            return None
        logit_count = 1 if class_count == 2 else class_count
        layout = MemoryLayout(hyperparameters, vocabulary_size, logit_count)
        batch_size = min(hyperparameters.batch_size, len(lengths))
        step_count = math.ceil(len(lengths) / batch_size)
        if self.engine == "keras":  # Keras pads every text to the longest in its batch
            lengths = np.full(batch_size, max_length)
        workspace = layout.get_workspace_specs(lengths, batch_size, step_count)
        gpu_bytes = count_total_bytes(layout.get_model_specs() | workspace)
        host_bytes = 4 * _HOST_WEIGHT_COPIES * layout.weight_count
        token_count = sum(len(split.tokens) for split in splits)
        if hyperparameters.self_training:
            host_bytes += _LINEAR_BYTES_PER_TOKEN * token_count
        if self.engine == "keras":
            host_bytes += 2 * _TENSORFLOW_BYTES
            return MemoryEstimate(2 * gpu_bytes + _TENSORFLOW_BYTES, host_bytes)
        token_bytes = 4 * token_count * (2 if hyperparameters.self_training else 1)
        return MemoryEstimate(gpu_bytes + token_bytes, host_bytes)

    def get_training_path(self, hyperparameters: Hyperparameters) -> str:
        """Return the MLflow tag `training_path` for a model with `hyperparameters`."""
        if self.engine != "keras":
            return "fast" if self.engine == "cpu" else "cuda"
        if self.gpu_index is None:
            return "stock"
        # cuDNN has no SimpleRNN kernel, and XLA would disable cuDNN for LSTM and GRU.
        return "stock-xla" if hyperparameters.cell == "simple_rnn" else "stock-cudnn"

    def create_engine(
        self, hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], host: HostCallbacks
    ) -> ResumableEngine:
        """Return an engine with `weights`, after a parity check of any new CUDA kernels."""
        if self.engine == "cpu":
            from sentiment_search.engines.cpu.engine import CpuEngine

            return CpuEngine(hyperparameters, weights, host)
        if self.engine == "cuda":
            from sentiment_search.engines.cuda.runtime import check_kernels, create_engine

            for units in hyperparameters.widths:
                check_kernels(self.gpu_index or 0, hyperparameters.cell, units, host)
            return create_engine(self.gpu_index or 0, hyperparameters, weights, host)
        from sentiment_search.engines.keras import KerasEngine

        use_xla = self.get_training_path(hyperparameters) == "stock-xla"
        return KerasEngine(hyperparameters, weights, host, use_xla=use_xla)


def initialize_device(device: Device, host: HostCallbacks) -> Device:
    """Load `device`'s engine in a new worker process, and return `device` with its GPU's details.

    On a GPU, the engine must pass a parity check against the `cpu` engine.
    """
    if device.engine == "cuda":
        return _initialize_cuda(device.gpu_index or 0, host)
    if device.engine == "keras":
        return _initialize_keras(device.gpu_index, host)
    import sentiment_search.engines.cpu.engine  # noqa: F401  (compiles or loads the kernels)

    return device


def get_current_device() -> Device:
    """Return the device to train on in this process, without reconfiguring TensorFlow."""
    from sentiment_search.engines.tensorflow_device import has_visible_gpu

    return Device("keras", 0) if has_visible_gpu() else Device("cpu")


def _initialize_cuda(gpu_index: int, host: HostCallbacks) -> Device:
    if not importlib.util.find_spec("numba_cuda_mlir"):
        raise EngineError(f"numba-cuda-mlir is missing: {_INSTALL_HINT}")
    from sentiment_search.engines.cuda.runtime import check_kernels, get_device

    sys.setswitchinterval(1e-4)  # each kernel launch releases the GIL; reacquire it quickly
    host.on_progress()  # the first heartbeat replaces the import timeout with a shorter one
    gpu = get_device(gpu_index)
    check_kernels(gpu_index, "lstm", 1, host)
    return Device("cuda", gpu_index, gpu.name, gpu.get_free_bytes())


def _initialize_keras(gpu_index: int | None, host: HostCallbacks) -> Device:
    with hide_modules(*KERAS_OPTIONAL_MODULES):
        from sentiment_search.engines.tensorflow_device import configure_tensorflow
    gpu_name = configure_tensorflow(gpu_index)
    if gpu_index is None:
        return Device("keras")
    if gpu_name is None:
        raise DeviceError(f"TensorFlow does not detect GPU {gpu_index}: {_INSTALL_HINT}")
    from sentiment_search.engines.parity import check_parity  # loads the `cpu` engine

    device = Device("keras", gpu_index, gpu_name)
    host.on_progress()
    check_parity(device.create_engine, host, "lstm", 8, size=8, tolerance=_KERAS_TOLERANCE)
    return device
