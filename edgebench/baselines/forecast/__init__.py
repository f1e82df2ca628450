"""Models that predict the next graph of a sequence."""
