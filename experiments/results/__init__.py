"""Finished cells, and the statistics over them."""
