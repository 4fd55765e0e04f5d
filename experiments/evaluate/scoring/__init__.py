"""Step 2 of a cell: log-probabilities, from the score store or else from the model."""
