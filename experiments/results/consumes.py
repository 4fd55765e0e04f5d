"""The data that a method may use besides the prompt. Tables show it in the column `uses`."""

NOTHING = "nothing"
UNLABELLED = "unlabelled inputs"
LABELS = "labels"
EVALUATED_LABELS = "evaluated labels"


def is_oracle(method: str, consumes: str) -> bool:
    """Whether the method needs the test labels, even if held out, so that nobody could use it."""
    return consumes == EVALUATED_LABELS or method.startswith("oracle-heldout")
