"""Sources of texts: local files, IMDb and TensorFlow Datasets."""
