"""Word vectors for initializing embeddings: GloVe, BERT, word2vec, LSA and users' files."""
