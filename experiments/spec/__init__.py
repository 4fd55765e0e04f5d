"""What an experiment is: its options, each declared once, and the cells that they expand into."""
