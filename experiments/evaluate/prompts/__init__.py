"""Step 1 of a cell: its prompts, tokenised and fitted to the model's context window."""
