"""The data that a method may use besides the prompt. Tables show it in the column `uses`."""

NOTHING = "nothing"
UNLABELLED = "unlabelled inputs"
LABELS = "labels"
EVALUATED_LABELS = "evaluated labels"
