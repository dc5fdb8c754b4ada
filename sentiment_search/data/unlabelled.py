"""Unlabelled texts, encoded with a dataset's vocabulary."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sentiment_search.data.cache import ensure_cache_entry
from sentiment_search.data.dataset import SPLIT_NAMES, Dataset, read_examples, write_examples
from sentiment_search.data.examples import Examples
from sentiment_search.data.sources.base import UnlabelledSource
from sentiment_search.data.splits import assign_identifiers, attach_texts
from sentiment_search.errors import UserError
from sentiment_search.study.trial import Hyperparameters, compute_digest

_SPLIT_NAME = "unlabelled"


@dataclass(frozen=True, kw_only=True)
class UnlabelledDataset:
    """A reference to the cached tokens of `source`, excluding duplicates of `dataset`'s texts."""

    dataset: Dataset
    tokenizer_name: str
    source: UnlabelledSource
    limit: int | None

    @property
    def directory(self) -> Path:
        """The cache directory on this machine."""
        return self.dataset.directory / self.tokenizer_name / f"{_SPLIT_NAME}-{self.source.digest}"

    def read_digest(self) -> str:
        """Return the hash of all texts. Requires `prepare_cache`."""
        return str(json.loads((self.directory / "digest.json").read_bytes()))

    def read_notes(self) -> list[str]:
        """Return the reader's messages about excluded rows. Requires `prepare_cache`."""
        return list(json.loads((self.directory / "notes.json").read_bytes()))

    def prepare_cache(self) -> None:
        """Read and tokenize `source`, unless it is cached."""
        ensure_cache_entry(self.directory, self._write_tokens)

    def load_examples(self, hyperparameters: Hyperparameters) -> Examples:
        """Load the texts with `max_length` and `vocab_size` of `hyperparameters`. Labels are -1."""
        vocabulary_size = self.dataset.get_vocabulary_size(hyperparameters)
        return read_examples(self.directory, _SPLIT_NAME, hyperparameters, vocabulary_size)

    def _write_tokens(self, directory: Path) -> None:
        labelled = pd.concat(self.dataset.read_split(name, ["fingerprint"]) for name in SPLIT_NAMES)
        texts = self.source.read_texts()
        rows = assign_identifiers(texts.train.assign(label=-1))
        rows = rows[~rows["fingerprint"].isin(labelled["fingerprint"])]
        rows = attach_texts(rows.drop_duplicates("example")[: self.limit], texts.train)
        if rows.empty:
            raise UserError(
                f"Every text in {self.source.name} is a duplicate of a labelled text. "
                "Remove unlabelled from [data], or set it to other texts."
            )
        vocabulary = self.dataset.read_vocabulary(self.tokenizer_name)
        word_ids = {word: index for index, word in enumerate(vocabulary)}
        chunks = self.dataset.tokenize_texts(rows["text"], self.tokenizer_name)
        write_examples(directory, _SPLIT_NAME, chunks, word_ids, rows["label"])
        (directory / "notes.json").write_text(json.dumps(texts.notes))
        (directory / "digest.json").write_text(json.dumps(compute_digest(rows["example"].tolist())))


@dataclass(frozen=True)
class Corpus:
    """The texts that word vectors are trained on: the training split and any unlabelled texts."""

    dataset: Dataset
    tokenizer_name: str
    unlabelled: UnlabelledDataset | None

    @property
    def digest(self) -> str | None:
        """The unlabelled texts' digest, if any. `dataset.digest` covers the training split."""
        return self.unlabelled.read_digest() if self.unlabelled else None

    @property
    def vocabulary(self) -> list[str]:
        """The words, indexed by token id."""
        return self.dataset.read_vocabulary(self.tokenizer_name)

    def load_examples(self) -> Examples:
        """Load all texts without truncation."""
        untruncated = Hyperparameters.create_untruncated(self.tokenizer_name)
        examples = self.dataset.load_examples("train", untruncated)
        if self.unlabelled:
            return examples.concatenate_rows(self.unlabelled.load_examples(untruncated))
        return examples
