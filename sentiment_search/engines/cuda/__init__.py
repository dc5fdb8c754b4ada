"""The `cuda` engine: a whole float32 training step as CUDA kernels, written for numba-cuda-mlir.

A batch's tokens are concatenated without padding: text i occupies rows `offsets[i]` up to
`offsets[i + 1]`. Kernels read the batch from device memory, so one captured CUDA graph serves every
step. All reductions have a fixed order or use integers, so results are deterministic.
`d_x` is the gradient of the loss with respect to `x`. In docstrings, "`x` [a, b]" means that the
flat buffer `x` has the row-major shape (a, b).
"""
