"""A GPU and its streams, through the CUDA driver API.

numba's launches and device arrays are not used: freeing an array synchronizes the whole device,
and editing a device function does not invalidate numba's kernel cache.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from sentiment_search.engines.cuda.compiler import get_module_image
from sentiment_search.engines.cuda.intrinsics import Kernel
from sentiment_search.engines.cuda.stream import Buffer, Launch
from sentiment_search.errors import DeviceError

_ATTRIBUTES = (
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
)
_STEPS_PER_SYNC = 64  # the host must synchronize to observe progress


def _call_driver(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


class CudaDevice:
    """The primary context of the visible GPU with index `gpu_index`. It is thread-safe."""

    def __init__(self, gpu_index: int) -> None:
        _call_driver("cuInit", 0)
        device = _call_driver("cuDeviceGet", gpu_index)
        self.name: str = _call_driver("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        major, minor, self.has_memory_pools = (
            _call_driver("cuDeviceGetAttribute", attribute, device) for attribute in _ATTRIBUTES
        )
        self._capability = major, minor
        # By default, each trial's thread would spin on a core while it synchronizes.
        flags = driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC
        _call_driver("cuDevicePrimaryCtxSetFlags", device, flags)
        self._context = _call_driver("cuDevicePrimaryCtxRetain", device)
        self._functions: dict[Kernel, Any] = {}
        self._load_lock = threading.Lock()

    def get_free_bytes(self) -> int:
        """Return the number of bytes of device memory that no process has allocated."""
        _call_driver("cuCtxSetCurrent", self._context)
        return int(_call_driver("cuMemGetInfo")[0])

    def create_stream(self) -> CudaStream:
        """Return a new stream for the calling thread."""
        _call_driver("cuCtxSetCurrent", self._context)
        return CudaStream(self)

    def load_function(self, kernel: Kernel) -> Any:
        """Return the driver's handle of `kernel`, which is compiled and loaded on first use."""
        if kernel not in self._functions:  # a loaded kernel must not wait for another's compilation
            with self._load_lock:
                if kernel not in self._functions:
                    image = get_module_image(kernel, self._capability)
                    module, name = _call_driver("cuModuleLoadData", image), kernel.name.encode()
                    self._functions[kernel] = _call_driver("cuModuleGetFunction", module, name)
        return self._functions[kernel]


class CudaStream:
    """A `Stream` with stream-ordered allocation, which blocks no other stream.

    On devices without memory pools (vGPU slices and Windows TCC), allocation is synchronous.
    """

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._handle = _call_driver("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def allocate(self, byte_count: int) -> int:
        """Allocate `byte_count` bytes of device memory, and return the address."""
        if self._device.has_memory_pools:
            return int(_call_driver("cuMemAllocAsync", byte_count, self._handle))
        return int(_call_driver("cuMemAlloc", byte_count))

    def free(self, allocation: int) -> None:
        """Free `allocation` once the stream's queued operations have completed."""
        if self._device.has_memory_pools:
            _call_driver("cuMemFreeAsync", allocation, self._handle)
        else:
            self._synchronize()
            _call_driver("cuMemFree", allocation)

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """Copy `array` to `buffer`. The driver stages the data, so `array` is reusable at once."""
        address = buffer.allocation + buffer.offset
        _call_driver("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._handle)

    def download(self, buffer: Buffer) -> np.ndarray:
        """Synchronize the stream, and return a host copy of `buffer`."""
        array, address = np.empty(buffer.count, buffer.dtype), buffer.allocation + buffer.offset
        _call_driver("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._handle)
        self._synchronize()
        return array

    def launch_graph(
        self, launches: Sequence[Launch], repeat_count: int, on_progress: Callable[[], object]
    ) -> None:
        """Capture `launches` as one CUDA graph, and launch it `repeat_count` times."""
        for launch in launches:  # a module cannot be loaded during a capture
            self._device.load_function(launch.kernel)
            on_progress()
        capture_mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _call_driver("cuStreamBeginCapture", self._handle, capture_mode)
        for launch in launches:
            self._launch_kernel(launch)
        graph = _call_driver("cuStreamEndCapture", self._handle)
        executable = _call_driver("cuGraphInstantiate", graph, 0)
        for start in range(0, repeat_count, _STEPS_PER_SYNC):
            for _ in range(min(_STEPS_PER_SYNC, repeat_count - start)):
                _call_driver("cuGraphLaunch", executable, self._handle)
            self._synchronize()
            on_progress()
        _call_driver("cuGraphExecDestroy", executable)
        _call_driver("cuGraphDestroy", graph)

    def close(self) -> None:
        """Destroy the stream. Synchronizing first releases freed memory from the pool."""
        self._synchronize()
        _call_driver("cuStreamDestroy", self._handle)

    def _synchronize(self) -> None:
        _call_driver("cuStreamSynchronize", self._handle)

    def _launch_kernel(self, launch: Launch) -> None:
        function, parameters = self._device.load_function(launch.kernel), launch.kernel.parameters
        values = np.zeros(len(parameters), np.int64)  # the driver takes a pointer to each argument
        for index, ((dtype, _), argument) in enumerate(
            zip(parameters, launch.arguments, strict=True)
        ):
            if isinstance(argument, Buffer):
                values[index] = argument.allocation + argument.offset
            else:
                values[index:].view(dtype)[0] = argument
        pointers = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
        dims = *(*launch.grid_dim, 1, 1)[:3], *launch.kernel.block_dim, 1
        _call_driver("cuLaunchKernel", function, *dims, 0, self._handle, pointers.ctypes.data, 0)
