"""What a method may use beyond the prompt. Every table names it beside the method."""

NOTHING = "nothing"
UNLABELLED = "unlabelled inputs"
LABELS = "labels"
EVALUATED_LABELS = "evaluated labels"
