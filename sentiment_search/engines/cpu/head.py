"""The dense head and the loss, forward and backward."""

import math

import numpy as np

from sentiment_search.engines.cpu.compiler import kernel
from sentiment_search.engines.cpu.linear import NO_GRADIENTS, Linear
from sentiment_search.engines.cpu.weights import FlatWeights
from sentiment_search.engines.cpu.workspace import Workspace


class Head:
    """An optional hidden layer with ReLU, then dropout, then the output layer."""

    def __init__(self, weights: FlatWeights) -> None:
        self._layers = [Linear(layer) for layer in weights.head]

    def repack_panels(self) -> None:
        """Pack the weight matrices into their panels again, after a weight update."""
        for layer in self._layers:
            layer.repack_panels()

    def forward(
        self, pooled: np.ndarray, workspace: Workspace, dropout_mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the output layer's inputs times `dropout_mask`, and the logits [texts, logits]."""
        *hidden_layers, output_layer = self._layers
        features = pooled
        for hidden_layer in hidden_layers:
            features = workspace.get_matrix("features", len(pooled), hidden_layer.width)
            hidden_layer.forward(pooled, features)
            np.maximum(features, 0, out=features)
        if dropout_mask is not None:
            features = features * dropout_mask
        logits = workspace.get_matrix("logits", len(pooled), output_layer.width)
        output_layer.forward(features, logits)
        return features, logits[:, : output_layer.output_dim]

    def backward(
        self,
        pooled: np.ndarray,
        workspace: Workspace,
        dropout_mask: np.ndarray | None,
        targets: np.ndarray,
        batch_size: int,
        gradients: FlatWeights | None,
    ) -> tuple[float, np.ndarray]:
        """Return the summed cross-entropy divided by `batch_size`, and `pooled`'s gradient.

        `targets` [texts, classes] has the weight of each class in each text's loss.
        The weight gradients are added to `gradients`, unless that is None.
        """
        *hidden_layers, output_layer = self._layers
        layer_gradients = gradients.head if gradients else [NO_GRADIENTS]
        features, logits = self.forward(pooled, workspace, dropout_mask)
        d_logits = workspace.get_zeroed_matrix("d_logits", len(pooled), output_layer.width)
        loss = _compute_cross_entropy(logits, targets, 1 / batch_size, d_logits)
        d_features = workspace.get_matrix("d_features", *features.shape)
        output_layer.backward(features, d_logits, layer_gradients[-1], d_features)
        if dropout_mask is not None:
            d_features *= dropout_mask
        for hidden_layer in hidden_layers:
            d_features *= features > 0
            d_pooled = workspace.get_matrix("d_pooled", *pooled.shape)
            d_features = hidden_layer.backward(pooled, d_features, layer_gradients[0], d_pooled)
        return loss, d_features


@kernel("f8(f4[:, :], f4[:, ::1], f8, f4[:, :])")
def _compute_cross_entropy(
    logits: np.ndarray, targets: np.ndarray, scale: float, d_logits: np.ndarray
) -> float:
    """Return the summed loss times `scale`, and write its gradient to `d_logits`.

    A single logit belongs to the second class; the first class has an implicit logit of zero.
    """
    logit_count, loss = logits.shape[1], 0.0
    implicit_count = targets.shape[1] - logit_count
    for i in range(logits.shape[0]):
        maximum = 0.0 if implicit_count else -math.inf
        for k in range(logit_count):
            maximum = logits[i, k] if logits[i, k] > maximum else maximum
        exp_sum = math.exp(-maximum) if implicit_count else 0.0
        implicit_weight = targets[i, 0] if implicit_count else 0.0
        total_weight = implicit_weight
        for k in range(logit_count):
            exp_sum += math.exp(logits[i, k] - maximum)
            total_weight += targets[i, implicit_count + k]
        log_normalizer = maximum + math.log(exp_sum)
        loss += implicit_weight * log_normalizer
        for k in range(logit_count):
            weight, log_probability = targets[i, implicit_count + k], logits[i, k] - log_normalizer
            loss -= weight * log_probability
            d_logits[i, k] = scale * (total_weight * math.exp(log_probability) - weight)
    return scale * loss
