"""Turns the tasks of lm-evaluation-harness into data sets. Its modules import that package."""
