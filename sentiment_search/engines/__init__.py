"""The training engines `cpu`, `cuda` and `keras`, behind one interface."""
