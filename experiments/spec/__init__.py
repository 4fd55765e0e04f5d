"""What to evaluate: the cells that a command asks for."""
