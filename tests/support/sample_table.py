"""A small table with awkward cells, and how tests load a table."""

from data.loaders.loading import load_with_flags
from data.loaders.user_data import user_data_from_flags

HEADER = ["id", "text", "label"]
EXAMPLES = [
    ("A fine café, really", "None"),
    ('He said "no"; twice', "NA"),
    ("Two\nlines", "007"),
    ("It’s {braces} <|endoftext|>", "no"),
    ("null", "no"),
]
ROWS = [HEADER, *([str(number), *pair] for number, pair in enumerate(EXAMPLES))]


def load(path, **flags):
    (dataset,) = load_with_flags([], None, user_data_from_flags({"train": path, **flags}))
    return dataset


def examples(path, **flags):
    dataset = load(path, **flags)
    return [(*e.fields.values(), dataset.task.classes[e.answer]) for e in dataset.test]
