"""Resolves `embedding_init` and `embedding_dim` to the word vectors that a trial starts from."""

from collections.abc import Iterable, Mapping

from sentiment_search.data.unlabelled import Corpus
from sentiment_search.data.vectors.aligned import (
    AlignedVectors,
    ConcatenatedVectors,
    VectorSource,
    create_dimension_error,
)
from sentiment_search.data.vectors.bert import locate_bert
from sentiment_search.data.vectors.corpus_trained import Lsa, Word2Vec
from sentiment_search.data.vectors.glove import locate_glove, locate_vector_file
from sentiment_search.events import Listener
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import Hyperparameters, split_combined_embedding

type _Requirement = tuple[str, int]
"""A kind of vectors (a name such as `glove`, or a path), and their minimum dimension."""

_CORPUS_TRAINED: dict[str, type[Word2Vec | Lsa]] = {"word2vec": Word2Vec, "lsa": Lsa}


class VectorResolver:
    """Provides the vectors for each of a study's `configurations`."""

    def __init__(
        self,
        study: Study,
        configurations: Iterable[Hyperparameters],
        *,
        offline: bool,
        listener: Listener,
    ) -> None:
        """Locate or download all pretrained vectors now, so that missing ones fail early."""
        self._study = study
        requirements = set[_Requirement]().union(*map(_list_requirements, configurations))
        self.kinds = {kind for kind, _ in requirements}
        self._pretrained: dict[str, Mapping[int, VectorSource]] = {}
        for kind in sorted(self.kinds - _CORPUS_TRAINED.keys()):
            dimensions = {
                dimension for required_kind, dimension in requirements if required_kind == kind
            }
            self._pretrained[kind] = _locate_pretrained(study, kind, dimensions, offline, listener)

    def get_components(
        self, hyperparameters: Hyperparameters, corpus: Corpus
    ) -> list[AlignedVectors]:
        """Return the vectors of each kind in `embedding_init`: none for a random embedding."""
        components = []
        for kind, dimension in _list_requirements(hyperparameters):
            if kind in _CORPUS_TRAINED:
                source: VectorSource = _CORPUS_TRAINED[kind].from_corpus(corpus, dimension)
            else:
                source = self._pretrained[kind][dimension]
            components.append(AlignedVectors(corpus.dataset, corpus.tokenizer_name, source, kind))
        return components

    def combine_components(
        self, hyperparameters: Hyperparameters, components: list[AlignedVectors]
    ) -> AlignedVectors:
        """Return the concatenation of `components`, or `components[0]` if there is just one."""
        if len(components) == 1:
            return components[0]
        source = ConcatenatedVectors(tuple(components))
        kind, dimension = hyperparameters.embedding_init, hyperparameters.embedding_dim
        if dimension > source.dimension:
            raise create_dimension_error(self._study, dimension, kind, source.dimension)
        return AlignedVectors(components[0].dataset, components[0].tokenizer_name, source, kind)


def has_corpus_trained_vectors(hyperparameters: Hyperparameters) -> bool:
    """Return whether `embedding_init` includes vectors that are trained on the study's texts."""
    return any(kind in _CORPUS_TRAINED for kind, _ in _list_requirements(hyperparameters))


def _list_requirements(hyperparameters: Hyperparameters) -> list[_Requirement]:
    if hyperparameters.embedding_init == "random":
        return []
    if kinds := split_combined_embedding(hyperparameters.embedding_init):
        return [(kind, 1) for kind in kinds]  # a concatenation uses each kind's smallest dimension
    return [(hyperparameters.embedding_init, hyperparameters.embedding_dim)]


def _locate_pretrained(
    study: Study, kind: str, dimensions: set[int], offline: bool, listener: Listener
) -> Mapping[int, VectorSource]:
    """Map each of `dimensions` to a source of `kind` with at least that dimension."""
    if kind == "glove":
        return locate_glove(study, dimensions, offline=offline, listener=listener)
    if kind == "bert":
        source = locate_bert(study, max(dimensions), offline=offline, listener=listener)
        return dict.fromkeys(dimensions, source)
    return locate_vector_file(study, kind, dimensions)
