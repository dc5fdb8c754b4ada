"""The CPU engine: numba kernels that match the Keras model's outputs and gradients.

Every matrix is float32 and row-major, with any row stride and a width that is a multiple of
`simd.LANES`. Kernels do not check this layout; the modules `weights` and `workspace` provide it.
A name `d_x` is the gradient of the loss with respect to `x`.
"""
