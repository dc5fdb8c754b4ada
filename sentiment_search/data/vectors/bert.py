"""Word vectors from the input embeddings of a BERT model. Its other layers are not read."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import ml_dtypes  # noqa: F401  (registers the dtype bfloat16 with NumPy)
import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from sentiment_search.data.cache import compute_file_sha256
from sentiment_search.data.examples import RESERVED_TOKENS
from sentiment_search.data.vectors.aligned import create_dimension_error
from sentiment_search.errors import UserError
from sentiment_search.events import Listener, Notice
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import compute_digest

_WEIGHTS_FILE, _VOCABULARY_FILE = "model.safetensors", "vocab.txt"
_TENSOR_SUFFIX = "word_embeddings.weight"
_UNKNOWN_TOKEN = "[UNK]"


@dataclass(frozen=True)
class BertVectors:
    """A vector source in which a word's vector is the mean of its word pieces' embeddings."""

    weights_path: Path
    vocabulary_path: Path
    tensor_name: str
    dimension: int
    digest: str

    @property
    def model_directory(self) -> Path:
        """The directory that an offline node needs: in the Hub's cache, the whole repository."""
        directory = self.weights_path.parent
        return directory.parents[1] if directory.parent.name == "snapshots" else directory

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for the `requested_words` that consist of known word pieces."""
        with safe_open(self.weights_path, framework="np") as file:
            matrix = file.get_tensor(self.tensor_name).astype(np.float32)
        ids = {piece: index for index, piece in enumerate(_read_word_pieces(self.vocabulary_path))}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token=_UNKNOWN_TOKEN))
        # `lowercase` also strips accents, which uncased models lack. Words are already lowercase.
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase="A" not in ids)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        words = [word for word in requested_words if word not in RESERVED_TOKENS]
        return (
            (word, matrix[encoding.ids].mean(axis=0))
            for word, encoding in zip(words, tokenizer.compile().encode_batch(words), strict=True)
            if encoding.ids and ids[_UNKNOWN_TOKEN] not in encoding.ids
        )


def locate_bert(
    study: Study, min_dimension: int, *, offline: bool, listener: Listener
) -> BertVectors:
    """Return the vectors of `study.data.bert`, a directory or a Hugging Face Hub model.

    Raises `UserError` if the model is invalid, or has fewer than `min_dimension` dimensions.
    """
    model_name = study.data.bert
    if (directory := study.resolve_path(model_name)).is_dir():
        vocabulary_path, weights_path = directory / _VOCABULARY_FILE, directory / _WEIGHTS_FILE
    else:
        vocabulary_path = _fetch_hub_file(model_name, _VOCABULARY_FILE, offline, listener)
        weights_path = _fetch_hub_file(model_name, _WEIGHTS_FILE, offline, listener)
    try:
        with safe_open(weights_path, framework="np") as file:
            [tensor_name] = [key for key in file.keys() if key.endswith(_TENSOR_SUFFIX)]  # noqa: SIM118
            row_count, dimension = file.get_slice(tensor_name).get_shape()
        pieces = _read_word_pieces(vocabulary_path)
        if _UNKNOWN_TOKEN not in pieces or len(pieces) > row_count:
            raise ValueError
    except OSError, ValueError, SafetensorError:
        raise UserError(
            f'bert = "{model_name}" under [data] is not a valid BERT model. It needs '
            f"{_WEIGHTS_FILE} with one tensor *{_TENSOR_SUFFIX}, and the matching "
            f"{_VOCABULARY_FILE}. Correct the value, or download the model again."
        ) from None
    if min_dimension > dimension:
        raise create_dimension_error(study, min_dimension, model_name, dimension)
    digest = compute_digest([compute_file_sha256(weights_path), pieces])
    return BertVectors(weights_path, vocabulary_path, tensor_name, dimension, digest)


def _read_word_pieces(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def _fetch_hub_file(model_name: str, filename: str, offline: bool, listener: Listener) -> Path:
    """Return the path of `filename` in the Hub's cache, downloading it only if it is missing.

    A cached file is never updated, so that a resumed study keeps its vectors.
    """
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    try:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(model_name, filename), str):
            return Path(cached)
        if not offline:
            listener(Notice(f"Downloading {filename} of {model_name}, once.", urgent=False))
            return Path(huggingface_hub.hf_hub_download(model_name, filename))
        reason = "downloads are disabled"
    except Exception as error:  # the Hub's client raises exceptions from three libraries
        reason = f"the download from the Hugging Face Hub failed ({type(error).__name__})"
    raise UserError(
        f'bert = "{model_name}" under [data] is not a directory, its {filename} is not cached, and '
        f"{reason}. Name a directory or a public model with {_WEIGHTS_FILE} and {_VOCABULARY_FILE}."
    )
