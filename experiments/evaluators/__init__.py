"""One module for each kind of task, and what they share: the window and the scorers."""
