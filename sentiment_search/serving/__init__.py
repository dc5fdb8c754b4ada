"""Loading, inference, evaluation and export of trained models."""
