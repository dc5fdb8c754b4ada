"""The reference Keras model that every engine matches, and its weights and inference in NumPy."""
