"""Compiles every CUDA kernel for every supported architecture. It needs no GPU."""

import math
import os
import re
import sys
from pathlib import Path

import pytest

if sys.platform == "darwin":
    pytest.skip("CUDA has no build for macOS", allow_module_level=True)

from sentiment_search.engines.cache import get_kernel_cache_directory
from sentiment_search.engines.cuda import (
    adam,
    compiler,
    embedding,
    head,
    matmul,
    pooling,
    recurrence,
)
from sentiment_search.engines.cuda.intrinsics import FloatPointer, Kernel, kernel
from sentiment_search.engines.cuda.launch_config import RNN_BLOCK_CONFIGS
from sentiment_search.errors import EngineError

KERNELS = [
    value
    for module in (adam, embedding, head, matmul, pooling, recurrence)
    for value in vars(module).values()
    if isinstance(value, Kernel)
] + [
    rnn_kernel
    for cell, configs in RNN_BLOCK_CONFIGS.items()
    for config in configs
    for rnn_kernel in recurrence.build_rnn_kernels(cell, config)
]
CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)]
MAX_THREADS, MAX_REGISTERS, MAX_SHARED_BYTES = 1024, 65_536, 48 * 1024  # per block, on all of them


@pytest.mark.parametrize("cuda_kernel", KERNELS, ids=lambda cuda_kernel: cuda_kernel.name)
def test_kernel_is_float32_and_fits_every_architecture_without_spills(cuda_kernel):
    ptx, thread_count = compiler.compile_to_ptx(cuda_kernel), math.prod(cuda_kernel.block_dim)
    assert ".f64" not in ptx
    assert thread_count <= MAX_THREADS
    for capability in CAPABILITIES:
        image, report = compiler.assemble_ptx(ptx, capability)
        assert image.startswith(b"\x7fELF")
        assert "sm_{}{}".format(*capability) in report
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
        usage = re.search(r"used (\d+) registers.* 0 stack, (\d+) bytes smem", report)
        assert int(usage[1]) * thread_count <= MAX_REGISTERS
        assert int(usage[2]) <= MAX_SHARED_BYTES


@pytest.mark.parametrize("capability", [(8, 8), (11, 0), (99, 0)])
def test_capability_unknown_to_linker_gets_ptx(capability):
    image = compiler.get_module_image(head.store_logits, capability)
    assert b".entry store_logits(" in image
    assert image.endswith(b"\0")
    assert int(re.search(rb"\.target sm_(\d+)", image)[1]) <= 10 * capability[0] + capability[1]


def test_cached_image_is_reused_unless_truncated(monkeypatch):
    compiler.get_module_image(head.store_logits, (8, 0))
    cache_directory = get_kernel_cache_directory(Path(compiler.__file__).parent)
    [path] = cache_directory.glob("store_logits-*-sm_80.image")
    os.truncate(path, 100)
    image = compiler.get_module_image(head.store_logits, (8, 0))
    assert len(image) > 1000
    monkeypatch.delattr(compiler, "compile_to_ptx")
    assert compiler.get_module_image(head.store_logits, (8, 0)) == image


def test_compiler_error_raises_engine_error():
    @kernel
    def mistyped(values: FloatPointer) -> None:
        values[0] = "text"

    with pytest.raises(EngineError, match="mistyped does not compile"):
        compiler.get_module_image(mistyped, (8, 0))
