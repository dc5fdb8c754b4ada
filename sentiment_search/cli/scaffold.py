"""Implements the `init` command."""

from collections.abc import Mapping
from pathlib import Path

import click
import numpy as np
import pandas as pd

from sentiment_search.cli.output import print_notes, print_table, sanitize_text
from sentiment_search.data.profiling import DataProfile
from sentiment_search.design.planning import plan_trials
from sentiment_search.design.space import SearchSpace
from sentiment_search.reporting.formatting import format_count
from sentiment_search.scaffold import create_study

_MAX_LISTED_CLASSES = 20


def run_init(name: Path, data: str | None, options: Mapping[str, str | None]) -> None:
    """Call `create_study` with these arguments, and describe the data and the new study."""
    study, path, profile = create_study(name, data, options)
    if profile:
        _print_profile(profile)
    trials = format_count(len(plan_trials(study)), "trial")
    tuning = f", and {study.champion.trials} to tune the best" if study.champion else ""
    click.echo(f"Wrote {path}: {trials} to compare{tuning}.")
    if study.metric != "accuracy":
        click.echo("The classes are imbalanced, so it uses class weights and ranks by macro-F1.")
    variants = SearchSpace(study).iterate_input_variants()
    if any("glove" in hyperparameters.embedding_init for hyperparameters in variants):
        click.echo("It uses GloVe vectors, a one-time download of 70 MB or more.")
    click.echo(f"Next: sentiment-search sweep {path}")


def _print_profile(profile: DataProfile) -> None:
    classes = pd.DataFrame(profile.class_counts.items(), columns=["class", "texts"])
    text_count, split_sizes = classes["texts"].sum(), profile.split_sizes
    summary = f"{sanitize_text(profile.name)}: {text_count:,} texts in {len(classes):,} classes"
    has_separate_test_set = text_count < sum(split_sizes.values())
    click.echo(f"{summary}, besides the test set." if has_separate_test_set else f"{summary}.")
    if profile.header:
        roles = ", ".join(f'{role} = "{name}"' for role, name in profile.columns.items())
        click.echo(sanitize_text(f"Columns: {', '.join(profile.header)[:300]}. Using {roles}."))
    click.echo()
    classes["share"] = [f"{count / text_count:.1%}" for count in classes["texts"]]
    print_table(classes[:_MAX_LISTED_CLASSES])
    if (unlisted_count := len(classes) - _MAX_LISTED_CLASSES) > 0:
        click.echo(f"and {unlisted_count:,} more, down to {classes['texts'].min():,}.")
    median, percentile_95, max_length = np.quantile(profile.lengths, [0.5, 0.95, 1])
    click.echo(
        f"\nLength in {'characters' if profile.is_unspaced else 'words'}: median {median:,.0f}, "
        f"95% within {percentile_95:,.0f}, longest {max_length:,.0f}.\n"
        f"Split: {split_sizes['train']:,} to train, {split_sizes['validation']:,} to validate, "
        f"{split_sizes['test']:,} to test."
    )
    print_notes(profile.notes, err=False)
    click.echo()
