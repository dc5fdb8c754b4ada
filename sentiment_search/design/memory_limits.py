"""Rejects a study whose largest model exceeds the weight limit or the free memory."""

from sentiment_search.design.space import SearchSpace
from sentiment_search.errors import UserError
from sentiment_search.study import limits
from sentiment_search.study.layer_shapes import compute_layer_shapes
from sentiment_search.study.schema import CONFIGURATION_FACTOR, Study
from sentiment_search.study.trial import Hyperparameters

_SIZE_HYPERPARAMETERS = (
    *("bidirectional", "depth", "units", "vocab_size", "embedding_dim", "dense_units"),
    *("max_length", "batch_size"),
)
_WORKER_BYTES = 300_000_000  # a worker process's memory without a model
_BYTES_PER_WEIGHT = 90  # includes gradients, Adam's state, per-epoch copies and a checkpoint
_MIN_SHARD_TEXTS = 6  # the CPU engine processes at least this many texts at once


def count_weights(hyperparameters: Hyperparameters, word_count: int) -> int:
    """Count a model's weights for `word_count` distinct words, without biases and output layer."""
    shapes = compute_layer_shapes(hyperparameters)
    count = min(word_count, hyperparameters.vocab_size) * hyperparameters.embedding_dim
    for layer in shapes.recurrent:
        count += layer.direction_count * layer.gate_dim * (layer.input_dim + layer.units)
    return count + sum(layer.input_dim * layer.units for layer in shapes.dense[:-1])


def estimate_training_bytes(
    hyperparameters: Hyperparameters, word_count: int, max_token_count: int
) -> int:
    """Estimate a CPU worker's memory in bytes, if the longest text has `max_token_count` tokens."""
    layers = compute_layer_shapes(hyperparameters).recurrent
    activations_per_token = sum((layer.gate_count + 4) * layer.output_dim for layer in layers)
    bytes_per_token = 5 * (hyperparameters.embedding_dim + activations_per_token)
    text_count = min(hyperparameters.batch_size, _MIN_SHARD_TEXTS)
    token_count = text_count * min(max_token_count, hyperparameters.max_length)
    weight_bytes = _BYTES_PER_WEIGHT * count_weights(hyperparameters, word_count)
    return _WORKER_BYTES + weight_bytes + bytes_per_token * token_count


def validate_weight_count(study: Study, word_count: int = 0) -> None:
    """Raise `UserError` if a model of `study` is too large. `word_count` is 0 if unknown."""
    weight_count = max(count_weights(model, word_count) for model in _list_largest_models(study))
    if weight_count > limits.MAX_WEIGHTS:
        raise UserError(
            f"{study.name}.toml: its largest model has {weight_count:,} weights, and the limit is "
            f"{limits.MAX_WEIGHTS:,}. Lower units, depth, vocab_size or embedding_dim."
        )


def validate_memory(
    study: Study, free_bytes: int, word_count: int = 0, max_token_count: int = 0
) -> None:
    """Raise `UserError` if a single model of `study` needs more than `free_bytes` to train."""
    required_bytes = max(
        estimate_training_bytes(model, word_count, max_token_count)
        for model in _list_largest_models(study)
    )
    if required_bytes > free_bytes:
        raise UserError(
            f"{study.name}.toml: its largest model needs about {required_bytes / 1e9:,.1f} GB of "
            f"memory to train, and this machine has {free_bytes / 1e9:,.1f} GB free. Lower units, "
            "depth, vocab_size, embedding_dim or max_length."
        )


def _list_largest_models(study: Study) -> list[Hyperparameters]:
    """Return the largest model per cell and named configuration, including `[champion]` tuning."""
    levels = SearchSpace(study).levels
    levels |= {name: [bounds.max] for name, bounds in study.ranges.items()}
    maxima = {name: max(levels[name]) for name in _SIZE_HYPERPARAMETERS if name in levels}
    cell_choices = [{"cell": cell} for cell in levels.get("cell", [])] or [{}]
    models = []
    for name in levels.get(CONFIGURATION_FACTOR, [""]):
        for cell_choice in cell_choices:
            choices = maxima | cell_choice | {CONFIGURATION_FACTOR: name}
            models.append(study.resolve_hyperparameters(choices))
            if study.champion:
                models += _list_largest_models(study.create_tuning_study(choices))
    return models
