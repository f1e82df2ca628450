"""Models, and the training loop that they share. None of them knows a dataset's rules."""
