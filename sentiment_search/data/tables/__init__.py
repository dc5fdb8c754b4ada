"""Table readers, shared by training, prediction and evaluation."""
