"""Runs a method on two seeds, and then an edited version of it on one."""

import experiments

FLAGS = {"model": "converted", "task": "tasks/classes.yaml", "out": "run", "report": False}
first = experiments.Method("mine", lambda evidence: evidence.logprobs)
edited = experiments.Method("mine", lambda evidence: -evidence.logprobs)
experiments.run(methods=first, seeds=[0, 1], limit=4, **FLAGS)
experiments.run(methods=edited, seeds=0, limit=4, **FLAGS)
