"""The four steps of a cell: write its prompts, score them, calibrate, and grade."""
