"""Whole training steps, in real tokens a second."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks import implementations, smoke
from benchmarks.imdb import prepare_dataset
from benchmarks.implementations import Batch
from benchmarks.timing import PinnedProcessPool
from sentiment_search.execution.capacity import get_core_count
from sentiment_search.study.trial import GATE_COUNTS, Hyperparameters

_WIDTHS, _VOCABULARY_SIZES = (32, 64, 128), (1_000, 10_000, 30_000)
_SHARED_SETTINGS = {"embedding_dim": 64, "batch_size": 64, "pooling": "last"}


def list_cases() -> list[Hyperparameters]:
    """Return every cell, direction and depth, with widths and vocabulary sizes balanced over them.

    The last cases are each cell's largest model on the smallest vocabulary, the peers' best case.
    """
    balanced_cases = [
        (
            cell,
            bidirectional,
            depth,
            _WIDTHS[(c + bidirectional + depth) % 3],
            _VOCABULARY_SIZES[(c + 2 * depth) % 3],
        )
        for (c, cell), bidirectional, depth in itertools.product(
            enumerate(GATE_COUNTS), (False, True), (1, 2, 3)
        )
    ]
    largest_cases = [(cell, True, 3, 128, 1_000) for cell in GATE_COUNTS]
    names = ("cell", "bidirectional", "depth", "units", "vocab_size")
    return [
        Hyperparameters(**dict(zip(names, case, strict=True)), **_SHARED_SETTINGS)
        for case in smoke.choose(
            list(dict.fromkeys(balanced_cases + largest_cases)), [("gru", True, 1, 4, 100)]
        )
    ]


def create_sorted_batches(settings: Hyperparameters) -> list[Batch]:
    """Return the middle batch of each quartile of the training reviews by length."""
    examples = prepare_dataset().load_examples("train", settings)
    batches = list(examples.iterate_scoring_batches(settings.batch_size))[::-1]
    selected_batches = [batches[len(batches) * eighth // 8] for eighth in (1, 3, 5, 7)]
    return [(examples.build_padded_batch(rows), examples.labels[rows]) for rows in selected_batches]


def _count_tokens(batches: Sequence[Batch]) -> int:
    return sum(np.count_nonzero(ids) for ids, _ in batches)


def _count_flops_per_token(settings: Hyperparameters) -> int:
    """Return the forward and backward matmul FLOPs, without the first layer's input projection."""
    inputs = [0, *(settings.direction_count * units for units in settings.widths)]
    weights = sum(
        units * (units + size) for units, size in zip(settings.widths, inputs, strict=False)
    )
    return 6 * settings.direction_count * GATE_COUNTS[settings.cell] * weights


def compare_with_peers() -> None:
    """Compare with PyTorch and with XLA-compiled Keras, one process to a core."""
    with (
        PinnedProcessPool(get_core_count(), peer=False) as engine_pool,
        PinnedProcessPool(get_core_count(), peer=True) as torch,
        PinnedProcessPool(get_core_count(), peer=True) as xla,
    ):
        peak_flops = _measure_peak_flops(engine_pool)
        print(f"NumPy's float32 matrix product: {peak_flops / 1e9:.0f} GFLOP/s on all cores.\n")
        names = " | ".join(peers := implementations.select_peers())
        print(f"| Cell | Directions | Depth | Units | Words | Ours | {names} | Ratio | Of peak |")
        print("|---" + "|--:" * (7 + len(peers)) + "|")
        ratios, shares = [], []
        for case in list_cases():
            batches = create_sorted_batches(case)
            runs: list[
                tuple[PinnedProcessPool, Callable[..., implementations.Step], list[Batch]]
            ] = [
                (engine_pool, implementations.build_cpu_engine_step, batches),
                *([(torch, peers["PyTorch"], batches)] if "PyTorch" in peers else []),
                (xla, implementations.build_xla_step, batches[2:3]),  # one shape: its best case
            ]
            rates = [
                pool.measure_rounds_per_second(build_step, case, sample) * _count_tokens(sample)
                for pool, build_step, sample in runs
            ]
            ratios.append(rates[0] / max(rates[1:]))
            shares.append(rates[0] * _count_flops_per_token(case) / peak_flops)
            print(
                f"| {case.cell} | {case.direction_count} | {case.depth} | {case.units} | "
                f"{case.vocab_size:,} | {' | '.join(f'{rate / 1000:,.0f}' for rate in rates)} | "
                f"{ratios[-1]:.2f} | {shares[-1]:.0%} |"
            )
    print(
        f"\nThousands of tokens a second. Geometric mean {statistics.geometric_mean(ratios):.2f}, "
        f"minimum {min(ratios):.2f}; median share of the peak {statistics.median(shares):.0%}."
    )


def measure_small_shapes() -> None:
    """Print the share of peak FLOP/s, and the cost of dropout, for the quick study's shapes."""
    with PinnedProcessPool(get_core_count(), peer=False) as engine_pool:
        peak_flops = _measure_peak_flops(engine_pool)
        print("| Cell | Directions | Depth | Of peak | With first layer | Time with dropout |")
        print("|---" + "|--:" * 5 + "|")
        for cell, (bidirectional, depth) in itertools.product(
            GATE_COUNTS, [(False, 1), (True, 1), (True, 2)]
        ):
            case = Hyperparameters(cell=cell, bidirectional=bidirectional, depth=depth, units=32)
            batches = create_sorted_batches(case)
            base_rate, dropout_rate = (
                engine_pool.measure_rounds_per_second(
                    implementations.build_cpu_engine_step, settings, batches
                )
                for settings in (case, case.model_copy(update={"embedding_dropout": 0.3}))
            )
            flop_count = _count_tokens(batches) * _count_flops_per_token(case)
            distinct_word_count = sum(len(np.unique(ids)) for ids, _ in batches)
            first_layer_flop_count = (
                6
                * distinct_word_count
                * case.embedding_dim
                * case.direction_count
                * GATE_COUNTS[cell]
                * 32
            )
            print(
                f"| {cell} | {case.direction_count} | {depth} | "
                f"{base_rate * flop_count / peak_flops:.0%} | "
                f"{base_rate * (flop_count + first_layer_flop_count) / peak_flops:.0%} | "
                f"{base_rate / dropout_rate:.2f} |"
            )


def _measure_peak_flops(engine_pool: PinnedProcessPool) -> float:
    square = np.ones((1024, 1024), np.float32)
    products = engine_pool.measure_rounds_per_second(
        implementations.build_matmul_step, list_cases()[0], [(square, square)]
    )
    return products * 2 * len(square) ** 3


def compare_with_plain_keras() -> None:
    """Compare with the Keras tutorials' code, on their model and on shuffled batches."""
    settings = Hyperparameters(
        **_SHARED_SETTINGS,
        vocab_size=1000,
        dense_units=64,
        dropout=0.5,
        learning_rate=1e-4,
        clip_norm=0,
        tokenizer="keras",
        batching="shuffled",
    )
    examples = prepare_dataset().load_examples("train", settings)
    texts = prepare_dataset().read_split("train", ["text"])["text"].to_numpy(object)
    batches = examples.iterate_training_batches(64, "shuffled", seed=1, epoch=1)
    selected_batches = list(itertools.islice(batches, smoke.choose(16, 1)))
    raw = [(texts[rows], examples.labels[rows]) for rows in selected_batches]
    encoded = [
        (examples.build_padded_batch(rows), examples.labels[rows]) for rows in selected_batches
    ]

    def measure_throughput(
        pool: PinnedProcessPool, build: Callable[..., implementations.Step], batches: list[Batch]
    ) -> float:
        with pool:
            return pool.measure_rounds_per_second(build, settings, batches) * _count_tokens(encoded)

    plain_rate = measure_throughput(
        PinnedProcessPool(1, peer=False, library_threads=True),
        implementations.build_plain_keras_step,
        raw,
    )
    print(f"Plain Keras, on all cores: {plain_rate:,.0f} tokens a second.")
    threaded = functools.partial(implementations.build_cpu_engine_step, threads=get_core_count())
    for name, count, build in (
        ("a trial a core", get_core_count(), implementations.build_cpu_engine_step),
        ("one trial", 1, threaded),
    ):
        our_rate = measure_throughput(PinnedProcessPool(count, peer=False), build, encoded)
        print(f"Ours, {name}: {our_rate:,.0f}, or {our_rate / plain_rate:.1f} times that.")
