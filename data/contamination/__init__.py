"""Finds the test items that also occur in a training corpus."""
