"""Compiles a kernel for a compute capability, or reads it from the cache. It needs no GPU."""

import hashlib
import importlib.metadata
import re
from pathlib import Path

import numpy as np
from cuda.bindings import nvjitlink
from filelock import FileLock
from numba_cuda_mlir import cuda, types

from sentiment_search.data.cache import write_atomically
from sentiment_search.engines.cache import get_kernel_cache_directory
from sentiment_search.engines.cuda.intrinsics import Kernel
from sentiment_search.errors import EngineError

type Capability = tuple[int, int]

_PTX_CAPABILITY = (7, 5)  # the kernels use nothing newer, and later GPUs assemble the same PTX
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def compile_to_ptx(kernel: Kernel, capability: Capability = _PTX_CAPABILITY) -> str:
    """Return PTX with the entry point `kernel.name`, and launch bounds from `kernel.block_dim`."""
    signature = []
    for dtype, is_pointer in kernel.parameters:
        scalar = getattr(types, np.dtype(dtype).name)
        signature.append(types.CPointer(scalar) if is_pointer else scalar)
    ptx, _ = cuda.compile_ptx(
        kernel.function,
        tuple(signature),
        device=False,
        fastmath=True,
        cc=min(capability, _PTX_CAPABILITY),
        launch_bounds=kernel.block_dim[0] * kernel.block_dim[1],
    )
    [mangled_name] = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx.replace(mangled_name, kernel.name))


def assemble_ptx(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """Return the cubin for `capability`, and the assembler's resource report."""
    options = ["-arch=sm_{}{}".format(*capability), "-verbose", "-Xptxas=-v", "-no-cache"]
    linker, source = nvjitlink.create(len(options), options), ptx.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        image = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, image)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    finally:
        nvjitlink.destroy(linker)
    return bytes(image), report.decode()


def get_module_image(kernel: Kernel, capability: Capability) -> bytes:
    """Return `kernel`'s cubin or PTX from the cache. On a miss, compile it under a file lock."""
    version = importlib.metadata.version("numba-cuda-mlir")
    name = "{}-{}-sm_{}{}".format(kernel.name, version, *capability)
    path = get_kernel_cache_directory(Path(__file__).parent) / f"{name}.image"
    with FileLock(f"{path}.lock"):
        stored = path.read_bytes() if path.exists() else b""
        if stored[:_CHECKSUM_BYTES] == hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest():
            return stored[_CHECKSUM_BYTES:]
        try:
            ptx = compile_to_ptx(kernel, capability)
        except Exception as error:  # numba, MLIR and NVVM each have their own exception types
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise EngineError(f"{kernel.name} does not compile ({cause})") from error
        try:
            image, _ = assemble_ptx(ptx, capability)
        except nvjitlink.nvJitLinkError:  # an unknown capability: the driver compiles the PTX
            image = ptx.encode() + b"\0"
        write_atomically(path, hashlib.sha256(image).digest(), image)
        return image
