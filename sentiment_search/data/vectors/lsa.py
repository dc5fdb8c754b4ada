"""Word vectors by latent semantic analysis (LSA): a truncated SVD of the text-word matrix.

LSA's context is the whole text, which captures a rare word's sentiment better than a word window.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from sentiment_search.data.examples import Examples


def compute_lsa_vectors(
    texts: Examples, word_count: int, dimension: int, min_document_frequency: int, shrinkage: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the words that have a vector, and all vectors [`word_count`, `dimension`].

    A word in n >= `min_document_frequency` of the `texts` gets the norm n / (n + `shrinkage`).
    """
    text_count, offsets = len(texts.labels), np.append(0, np.cumsum(texts.lengths))
    csr_arrays = (np.ones(len(texts.tokens), bool), np.array(texts.tokens), offsets)
    presence = sparse.csr_array(csr_arrays, shape=(text_count, word_count))
    presence.sum_duplicates()
    document_frequencies = presence.sum(axis=0)
    idf = np.log((text_count + 2) / (document_frequencies + 1))
    weights = idf**0.5 * (document_frequencies >= min_document_frequency)
    weighted = normalize(presence @ sparse.diags_array(weights.astype(np.float32)))
    _, singular_values, axes = randomized_svd(weighted, dimension + 1, n_iter=4, random_state=0)
    # The first axis is dropped, because it only encodes word frequency.
    directions = normalize(axes[1:].T * singular_values[1:] ** 0.5)
    vectors = directions * (document_frequencies / (document_frequencies + shrinkage))[:, None]
    return np.flatnonzero(weights), np.pad(vectors, [(0, 0), (0, dimension - vectors.shape[1])])
