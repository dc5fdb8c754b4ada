"""Implements the `predict` command. `evaluate` selects its model in the same way."""

import contextlib
import itertools
from pathlib import Path

import click
import pandas as pd

from sentiment_search import api
from sentiment_search.cli.output import print_notes
from sentiment_search.cli.prediction_inputs import read_input_chunks
from sentiment_search.cli.prediction_writers import validate_output_path, write_predictions
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.errors import UserError
from sentiment_search.model.classifier import Classifier
from sentiment_search.study.schema import Study

_MAX_NUMPY_CHARACTERS = 20_000  # up to this size, NumPy finishes before the kernels would load


def load_optional_study(study_name: str | None, model_directory: Path | None) -> Study | None:
    """Load the study `study_name`, which may be None only if there is a `model_directory`."""
    if study_name is None and not model_directory:
        raise UserError("Name a STUDY, or an exported model with --model.")
    return None if study_name is None else api.load_study(study_name)


def load_classifier(
    study: Study | None, model_directory: Path | None, *, use_kernels: bool = True
) -> Classifier:
    """Load the exported model in `model_directory`, or else the champion of `study`."""
    if model_directory:
        return api.load_model(model_directory, use_kernels=use_kernels)
    assert study
    return api.load_best(study, use_kernels=use_kernels)


def run_predict(
    arguments: tuple[str, ...],
    file: Path | None,
    out: Path | None,
    text: str | None,
    encoding: str,
    model: Path | None,
) -> None:
    """Classify the input. `arguments` is `STUDY [TEXT]...`; the rest are the command's options."""
    # With --model, STUDY is optional, so the first argument may already be a text.
    has_study = arguments and (not model or file or arguments[0].endswith(".toml"))
    study = load_optional_study(arguments[0] if has_study else None, model)
    texts = arguments[1:] if has_study else arguments
    if texts and (file or text):
        raise UserError("Give either TEXT arguments, or --file and --text, not both.")
    file = None if str(file) == "-" else file
    if out:
        validate_output_path(out, file)
    # A column number in the study refers to the headerless training file, not to this input.
    default_name = study.data.text if study and not (study.data.text or "").isdecimal() else None
    columns = ColumnSpec(text=text, default_names={"text": default_name})
    notes = ReadNotes(file.name if file else "the standard input")
    with contextlib.closing(read_input_chunks(texts, file, columns, encoding, notes)) as chunks:
        # Reading one chunk reports an invalid file before the model is loaded.
        prefetched = list(itertools.islice(chunks, 1 if file else 0))
        use_kernels = not texts or sum(map(len, texts)) > _MAX_NUMPY_CHARACTERS
        classifier = load_classifier(study, model, use_kernels=use_kernels)
        tables = (_predict_chunk(classifier, *c) for c in itertools.chain(prefetched, chunks))
        escaped_count = write_predictions(tables, len(classifier.classes), out)
    print_notes(notes.messages)
    if escaped_count:
        click.echo(
            "Values prefixed with an apostrophe, so that no spreadsheet runs them as formulas: "
            f"{escaped_count:,}. Predictions are not affected. To keep the texts unchanged, use "
            "--out with a .parquet, .jsonl or .xlsx file.",
            err=True,
        )


def _predict_chunk(classifier: Classifier, rows: pd.DataFrame, texts: pd.Series) -> pd.DataFrame:
    """Return the prediction columns, then those of `rows`. Conflicts get the prefix `input_`."""
    predictions = classifier.predict(texts).reset_index(drop=True)
    names = []
    for name in rows.columns:
        if name in predictions.columns:
            while name in predictions.columns or name in rows.columns:
                name = f"input_{name}"
        names.append(name)
    return pd.concat([predictions, rows.set_axis(names, axis=1).reset_index(drop=True)], axis=1)
