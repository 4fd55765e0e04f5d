"""From text to token sequences, with their positions and attention masks."""
