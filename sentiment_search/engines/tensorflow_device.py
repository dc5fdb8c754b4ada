"""TensorFlow's device and thread configuration, for the `keras` engine."""

import tensorflow as tf

import sentiment_search.engines.keras  # noqa: F401  (loaded at start-up, not in the first trial)


def configure_tensorflow(gpu_index: int | None) -> str | None:
    """Restrict TensorFlow to one thread and to the GPU `gpu_index`.

    Return the GPU's name, or None if `gpu_index` is None or TensorFlow does not detect that GPU.
    """
    # With one thread, reductions have a fixed order and results are reproducible.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    if gpu_index is None or gpu_index >= len(gpus := tf.config.list_physical_devices("GPU")):
        return None
    gpu = gpus[gpu_index]
    tf.config.set_visible_devices([gpu], "GPU")
    tf.config.experimental.set_memory_growth(gpu, True)
    return str(tf.config.experimental.get_device_details(gpu).get("device_name", "GPU"))


def has_visible_gpu() -> bool:
    """Return whether TensorFlow uses a GPU in this process."""
    return bool(tf.config.get_visible_devices("GPU"))
