"""Fine-tunes a model for another attention mask. This is what `tare adapt` runs."""
