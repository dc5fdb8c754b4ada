"""The dimensions of a model's layers, from which weights, memory and cost are derived."""

from typing import NamedTuple

from sentiment_search.study.trial import GATE_COUNTS, Hyperparameters


class LayerShape(NamedTuple):
    """A recurrent or dense layer. Each direction has a kernel [input_dim, gate_dim]."""

    input_dim: int
    units: int
    gate_count: int = 1
    direction_count: int = 1
    has_recurrent_bias: bool = False  # true for a GRU, with Keras's `reset_after`

    @property
    def gate_dim(self) -> int:
        """The width of all gates of one direction."""
        return self.gate_count * self.units

    @property
    def output_dim(self) -> int:
        """The width of the concatenated outputs of all directions."""
        return self.direction_count * self.units


class ModelShape(NamedTuple):
    """The layers after the embedding, in order. The last of `dense` outputs the logits."""

    recurrent: tuple[LayerShape, ...]
    dense: tuple[LayerShape, ...]


def compute_layer_shapes(hyperparameters: Hyperparameters, logit_count: int = 1) -> ModelShape:
    """Return the layer shapes of a model with `logit_count` outputs (1 for two classes)."""
    input_dim, recurrent, dense = hyperparameters.embedding_dim, [], []
    for units in hyperparameters.widths:
        layer = LayerShape(
            input_dim=input_dim,
            units=units,
            gate_count=GATE_COUNTS[hyperparameters.cell],
            direction_count=hyperparameters.direction_count,
            has_recurrent_bias=hyperparameters.cell == "gru",
        )
        recurrent.append(layer)
        input_dim = layer.output_dim
    for units in filter(None, (hyperparameters.dense_units, logit_count)):
        dense.append(LayerShape(input_dim=input_dim, units=units))
        input_dim = units
    return ModelShape(recurrent=tuple(recurrent), dense=tuple(dense))
