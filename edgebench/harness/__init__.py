"""Training, sampling and scoring a model, with a record of how."""
