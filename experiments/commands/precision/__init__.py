"""`--precision` and `--budget`, which add seeds until the intervals are narrow enough.

Every call starts at seed 0, and decides from the results so far, by the rules of `calib.stopping`.
So a call that finds those results stored takes the same steps, without running the model.
"""
