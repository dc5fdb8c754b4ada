"""Counts the visible GPUs in a subprocess, since a faulty driver may crash or hang its caller."""

import ctypes
import subprocess
import sys

_CUDA_ERROR_NO_DEVICE, _CUDA_ERROR_STUB_LIBRARY = 100, 34


def count_gpus(timeout_seconds: float) -> tuple[int, str]:
    """Return `(gpu_count, "")`, or `(0, error_message)` if the driver fails or times out."""
    command = [sys.executable, "-I", "-S", __file__]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        return 0, f"the NVIDIA driver timed out after {timeout_seconds:g} s"
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit code {result.returncode}"
        return 0, f"the NVIDIA driver failed ({cause})"
    return int(result.stdout.split()[-1]), ""


def _query_device_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _CUDA_ERROR_NO_DEVICE, _CUDA_ERROR_STUB_LIBRARY):
        sys.exit(f"CUDA error {status}")
    return count.value


if __name__ == "__main__":
    sys.stdout.write(str(_query_device_count()))
