"""Prepares the inputs of a study's trials: tokenized texts, unlabelled texts and word vectors."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sentiment_search.data.cache import is_cache_complete
from sentiment_search.data.dataset import SPLIT_NAMES, Dataset
from sentiment_search.data.sources.base import Source
from sentiment_search.data.sources.locate import locate_source, locate_unlabelled_source
from sentiment_search.data.trial_data import TrialData
from sentiment_search.data.unlabelled import Corpus, UnlabelledDataset
from sentiment_search.data.vectors.aligned import AlignedVectors
from sentiment_search.data.vectors.bert import BertVectors
from sentiment_search.data.vectors.resolver import VectorResolver, has_corpus_trained_vectors
from sentiment_search.design.memory_limits import validate_weight_count
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.design.space import SearchSpace
from sentiment_search.environment import get_cache_directory, get_tfds_directory
from sentiment_search.errors import UserError
from sentiment_search.events import Listener, Notice
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.search.cache_tasks import PrepareCacheTask, PrepareTextsTask
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import RECIPE_VERSION, Hyperparameters, Trial, compute_digest


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Handles to a study's data in the cache."""

    dataset: Dataset
    tokenizers: set[str]
    unlabelled: dict[str, UnlabelledDataset]
    """Maps a tokenizer name to the unlabelled texts that it tokenized."""
    unlabelled_digests: dict[str, str]
    """Maps a tokenizer name to the digest of those texts."""
    vectors: dict[tuple[str, str, int], AlignedVectors]
    """Maps `(embedding_init, tokenizer, embedding_dim)` to the initial word vectors."""
    fold_count: int
    """The number of cross-validation folds of a comparison trial; 0 disables cross-validation."""
    _withholds_words: dict[tuple[str, int], bool] = field(default_factory=dict)
    """Caches, by `(tokenizer, vocab_size)`, whether the privacy filter excludes any word."""

    def get_trial_data(self, hyperparameters: Hyperparameters) -> TrialData:
        """Return the data that a trial with these `hyperparameters` trains on."""
        unlabelled = self.unlabelled.get(hyperparameters.tokenizer)
        return TrialData(
            dataset=self.dataset,
            vectors=self.vectors.get(_get_vectors_key(hyperparameters)),
            unlabelled=unlabelled if hyperparameters.self_training else None,
        )

    def build_trial(self, planned: PlannedTrial) -> Trial:
        """Return `planned` as a `Trial`, whose key also covers the digests of these inputs."""
        hyperparameters, tokenizer = planned.hyperparameters, planned.hyperparameters.tokenizer
        data = self.get_trial_data(hyperparameters)
        if (vocabulary_key := (tokenizer, hyperparameters.vocab_size)) not in self._withholds_words:
            self._withholds_words[vocabulary_key] = self.dataset.has_withheld_words(hyperparameters)
        return Trial(
            hyperparameters=hyperparameters,
            seed=planned.seed,
            data_digest=self.dataset.digest,
            vectors_digest=data.vectors.source.digest if data.vectors else None,
            unlabelled_digest=self.unlabelled_digests[tokenizer] if data.unlabelled else None,
            withholds_words=self._withholds_words[vocabulary_key],
            fold_count=0 if planned.role else self.fold_count,
            role=planned.role,
            stop_after=planned.stop_after,
        )

    def index_by_key(self, planned_trials: Iterable[PlannedTrial]) -> dict[str, PlannedTrial]:
        """Map the key that each of `planned_trials` has on these inputs to that planned trial."""
        return {self.build_trial(planned).key: planned for planned in planned_trials}

    def compute_search_digest(self, study: Study) -> str | None:
        """Return a digest of the adaptive search of `study`, or None if it has a fixed plan.

        The digest is prefixed with the search method. It covers every input to the trial keys
        except the dataset, by which the store already partitions runs.
        """
        if not study.search.is_adaptive:
            return None
        vectors_digests = sorted({aligned.source.digest for aligned in self.vectors.values()})
        content = [RECIPE_VERSION, vectors_digests, self.unlabelled_digests, self.fold_count]
        return f"{SearchSpace(study).digest}-{compute_digest(content)}"

    def compute_max_vocabulary_and_length(self) -> tuple[int, int]:
        """Return the maximum vocabulary size, and the token count of the longest training text."""
        splits = [
            self.dataset.load_examples("train", Hyperparameters.create_untruncated(tokenizer))
            for tokenizer in self.tokenizers
        ]
        max_token_count = max(int(split.lengths.max()) for split in splits)
        return max(split.vocabulary_size for split in splits), max_token_count


def prepare_inputs(
    study: Study,
    pool: LocalPool,
    *,
    has_official_trials: bool,
    offline: bool,
    listener: Listener,
    cache_vectors: bool = True,
) -> Inputs:
    """Build the missing cache entries (splits, tokens, vectors) in helper processes of `pool`.

    `has_official_trials` says that the store has trials on the official IMDb data, which rules out
    the packaged copy. If `cache_vectors` is false, vectors are not built: the result then supports
    computing trial keys, but not training.
    """
    variants = set(SearchSpace(study).iterate_input_variants())
    # Every file is located first, so that a missing one is reported before any slow work.
    source = locate_source(
        study, has_official_trials=has_official_trials, offline=offline, listener=listener
    )
    resolver = VectorResolver(study, variants, offline=offline, listener=listener)
    unlabelled_source = locate_unlabelled_source(study, source)
    if not unlabelled_source and any(variant.self_training for variant in variants):
        raise UserError(
            f"{study.name}.toml: self_training needs texts without labels, and {source.name} has "
            "none. Set unlabelled in [data] to the path of a file of such texts."
        )

    tokenizers: set[str] = {variant.tokenizer for variant in variants}
    dataset = _prepare_dataset(study, source, tokenizers, pool, listener)
    validate_weight_count(study, max(len(dataset.read_word_counts(name)) for name in tokenizers))
    unlabelled: dict[str, UnlabelledDataset] = {
        variant.tokenizer: UnlabelledDataset(
            dataset=dataset,
            tokenizer_name=variant.tokenizer,
            source=unlabelled_source,
            limit=study.data.limit,
        )
        for variant in variants
        if unlabelled_source and (variant.self_training or has_corpus_trained_vectors(variant))
    }
    _fill_cache(unlabelled.values(), "Tokenizing the unlabelled texts, once.", pool, listener)
    unlabelled_notes = [note for texts in unlabelled.values() for note in texts.read_notes()]
    for note in dict.fromkeys(dataset.notes + unlabelled_notes):
        listener(Notice(note))

    components, vectors = [], {}
    for variant in variants:
        corpus = Corpus(dataset, variant.tokenizer, unlabelled.get(variant.tokenizer))
        if variant_components := resolver.get_components(variant, corpus):
            components += variant_components
            combined = resolver.combine_components(variant, variant_components)
            vectors[_get_vectors_key(variant)] = combined
    if cache_vectors:
        message = "Reading the word vectors, once."
        if "word2vec" in resolver.kinds:
            message = "Training word2vec, once. On a large corpus this takes minutes."
        _fill_cache(components, message, pool, listener)
        _fill_cache(vectors.values(), "Concatenating the word vectors, once.", pool, listener)
    return Inputs(
        dataset=dataset,
        tokenizers=tokenizers,
        unlabelled=unlabelled,
        unlabelled_digests={name: texts.read_digest() for name, texts in unlabelled.items()},
        vectors=vectors,
        fold_count=study.data.fold_count,
    )


def prepare_splits(
    study: Study, pool: LocalPool, *, has_official_trials: bool, offline: bool, listener: Listener
) -> Dataset:
    """Like `prepare_inputs`, but only download and split the labelled texts."""
    source = locate_source(
        study, has_official_trials=has_official_trials, offline=offline, listener=listener
    )
    return _prepare_dataset(study, source, set(), pool, listener)


def fetch_inputs(study: Study, *, offline: bool, listener: Listener) -> Inputs:
    """Call `prepare_inputs` with a temporary CPU pool, without consulting the MLflow store."""
    with contextlib.closing(LocalPool(device="cpu")) as pool:
        return prepare_inputs(
            study, pool, has_official_trials=False, offline=offline, listener=listener
        )


def list_cache_directories(study: Study, inputs: Inputs) -> list[Path]:
    """Return the directories that an offline machine needs in order to sweep `study`."""
    directories = [get_cache_directory()]
    if study.data.source.partition(":")[0] in ("imdb", "tfds") and get_tfds_directory().is_dir():
        directories.append(get_tfds_directory())
    sources = (aligned.source for aligned in inputs.vectors.values())
    bert_directories = {bert.model_directory for bert in sources if isinstance(bert, BertVectors)}
    return [*directories, *bert_directories]


def read_texts(study: Study, part: str, *, offline: bool, listener: Listener) -> pd.DataFrame:
    """Return the columns `text` and `label` (the class name) of the split named `part`."""
    if part not in SPLIT_NAMES:
        raise UserError(f'part must be "train", "validation" or "test", not "{part}".')
    with contextlib.closing(LocalPool(device="cpu")) as pool:
        dataset = prepare_splits(
            study, pool, has_official_trials=False, offline=offline, listener=listener
        )
    table = dataset.read_split(part, ["text", "label"])
    return table.assign(label=table["label"].map(dict(enumerate(dataset.classes))))


def _get_vectors_key(hyperparameters: Hyperparameters) -> tuple[str, str, int]:
    return hyperparameters.embedding_init, hyperparameters.tokenizer, hyperparameters.embedding_dim


def _prepare_dataset(
    study: Study, source: Source, tokenizers: set[str], pool: LocalPool, listener: Listener
) -> Dataset:
    dataset = Dataset.find_cached(source, study.data)
    if dataset is None or not all(map(dataset.has_tokens, tokenizers)):
        listener(Notice(f"Splitting and tokenizing {source.name}, once.", urgent=False))
        task = PrepareTextsTask(source=source, data=study.data, tokenizers=tokenizers)
        dataset = pool.run_task(task)
    return dataset


def _fill_cache(
    entries: Iterable[UnlabelledDataset | AlignedVectors],
    message: str,
    pool: LocalPool,
    listener: Listener,
) -> None:
    """Build those of `entries` that are not cached, and send `message` if there are any."""
    tasks = {
        str(entry.directory): PrepareCacheTask(entry)
        for entry in entries
        if not is_cache_complete(entry.directory)
    }
    if tasks:
        listener(Notice(message, urgent=False))
    pool.run_tasks(tasks)
