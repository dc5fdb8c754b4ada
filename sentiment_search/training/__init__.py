"""Training of one trial on any engine (epochs, early stopping, checkpoints), and the baseline."""
