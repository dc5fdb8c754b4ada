"""The names, shapes and initial values of the Keras model's weights, in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sentiment_search.study.layer_shapes import compute_layer_shapes
from sentiment_search.study.trial import Hyperparameters


@dataclass(frozen=True, kw_only=True)
class LayerSpec:
    """The weight shapes of a layer, or of one direction of a bidirectional layer."""

    kind: Literal["embedding", "recurrent", "dense"]
    name: str  # the path in Keras's weights file, which names layers by type and index
    shapes: Sequence[tuple[int, ...]]

    @property
    def parameter_count(self) -> int:
        """The number of scalar weights in the layer."""
        return sum(map(math.prod, self.shapes))


def build_layer_specs(
    hyperparameters: Hyperparameters, *, vocabulary_size: int, class_count: int
) -> list[LayerSpec]:
    """Return the layers that have weights, in the model's order. A binary model has one logit."""

    def format_name(layer_type: str, index: int) -> str:
        return f"{layer_type}_{index}" if index else layer_type

    model_shape = compute_layer_shapes(hyperparameters, 1 if class_count == 2 else class_count)
    shapes: list[tuple[int, ...]] = [(vocabulary_size, hyperparameters.embedding_dim)]
    layers = [LayerSpec(kind="embedding", name="embedding", shapes=shapes)]
    for index, layer in enumerate(model_shape.recurrent):
        names = [format_name(hyperparameters.cell, index)]
        if hyperparameters.bidirectional:
            wrapper_name = format_name("bidirectional", index)
            names = [f"{wrapper_name}/forward_layer", f"{wrapper_name}/backward_layer"]
        bias_shape = (2, layer.gate_dim) if layer.has_recurrent_bias else (layer.gate_dim,)
        shapes = [(layer.input_dim, layer.gate_dim), (layer.units, layer.gate_dim), bias_shape]
        layers += [LayerSpec(kind="recurrent", name=f"{n}/cell", shapes=shapes) for n in names]
    for index, layer in enumerate(model_shape.dense):
        shapes = [(layer.input_dim, layer.units), (layer.units,)]
        layers.append(LayerSpec(kind="dense", name=format_name("dense", index), shapes=shapes))
    return layers


def initialize_weights(
    hyperparameters: Hyperparameters,
    *,
    vocabulary_size: int,
    class_count: int,
    seed: int,
    embedding_matrix: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Draw float32 weights from the distributions of Keras's default initializers.

    `embedding_matrix` [vocabulary_size, embedding_dim] replaces the random embedding.
    """
    generator = np.random.default_rng(seed)
    embedding, *other_layers = build_layer_specs(
        hyperparameters, vocabulary_size=vocabulary_size, class_count=class_count
    )
    if embedding_matrix is None:
        embedding_matrix = generator.uniform(-0.05, 0.05, embedding.shapes[0])  # Keras's "uniform"
    weights = [embedding_matrix * hyperparameters.embedding_scale]
    for layer in other_layers:
        glorot_limit = math.sqrt(6 / sum(layer.shapes[0]))
        weights.append(generator.uniform(-glorot_limit, glorot_limit, layer.shapes[0]))
        bias = np.zeros(layer.shapes[-1])
        if layer.kind == "recurrent":  # draw an orthogonal recurrent kernel
            units, gate_dim = layer.shapes[1]
            q, r = np.linalg.qr(generator.standard_normal((gate_dim, units)))
            weights.append((q * np.sign(np.diag(r))).T)
            if hyperparameters.cell == "lstm":
                bias[units : 2 * units] = 1  # Keras's `unit_forget_bias`
        weights.append(bias)
    return [np.ascontiguousarray(array, np.float32) for array in weights]


def format_summary(hyperparameters: Hyperparameters, layers: list[LayerSpec]) -> str:
    """Return a text table of `layers`, with their weight shapes and parameter counts."""
    rows = [("Layer", "Weights", "Params")]
    for layer in layers:
        name = layer.name.removesuffix("/cell").replace("bidirectional", hyperparameters.cell)
        rows.append((name, " ".join(map(str, layer.shapes)), f"{layer.parameter_count:,}"))
    total_count = sum(layer.parameter_count for layer in layers)
    frozen_count = 0 if hyperparameters.embedding_trainable else layers[0].parameter_count
    lines = [f"{name:<30}{shapes:<45}{count:>13}" for name, shapes, count in rows]
    lines.append(f"\nTotal params: {total_count:,}")
    lines.append(f"Trainable params: {total_count - frozen_count:,}\n")
    return "\n".join(lines)
