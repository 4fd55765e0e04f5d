"""Finished cells that no model computed, for the tests of frames, tables and figures."""

import numpy as np

import calib
from experiments import CellResult, Results

LABELS = ["sad", "glad"]
USES = {"oracle": "evaluated labels", "hidden": "labels", "batch": "unlabelled inputs"}


def cell(right, answers=None, rows=None, refused=(), **entry):
    """A cell of a task with two classes.

    Args:
        right: for each method, which items it gets right, as in "1101". A text alone is `none`'s.
        answers: each item's class, as in "0011". By default they alternate.
        rows: each item's row in the test file.
        refused: the methods that were asked for, but have no result.
        **entry: replaces keys of the cell's entry.
    """
    right = {"none": right} if isinstance(right, str) else right
    size, shots, seed = len(right["none"]), entry.get("shots", 2), entry.get("seed", 0)
    classes = np.array([int(digit) for digit in answers]) if answers else np.arange(size) % 2
    chosen = {method: classes ^ (1 - bits(marks)) for method, marks in right.items()}
    logprobs = {method: np.log(0.25 + 0.5 * np.eye(2)[each]) for method, each in chosen.items()}
    records = [
        {
            "index": row,
            "answer": LABELS[classes[item]],
            "logprobs": logprobs["none"][item].tolist(),
            "predictions": {method: LABELS[each[item]] for method, each in chosen.items()},
            "confidence": dict.fromkeys(right, 0.75),
            "calibrated": {method: each[item].tolist() for method, each in logprobs.items()},
            "shots_kept": shots,
        }
        for item, row in enumerate(rows or range(size))
    ]
    model = entry.get("model", "small")
    info = {
        **{"model": model, "task": "moods", "format": "default", "attention": "causal"},
        **{"shots": shots, "seed": seed, "variant": "", "select": "random", "scoring": "direct"},
        **{"limit": "all", "dtype": "float32", "overflow": "drop-shots", "prior": None},
        **{"probes": ["N/A", "[MASK]", ""], "trained_for_attention": True, "kind": "classes"},
        **{"group": None, "group_size": 1, "category": None, "category_size": 1},
        **{"average": "members", "benchmark": False, "metric": "accuracy", "chance": 0.5},
        **{"description": "", "credit": "", "not_zero_shot": False, "labels": LABELS},
        **{"weights_digest": model, "model_digest": model, "tokenizer_digest": "tokens"},
        **{"rows_digest": "rows", "data_digest": "data", "template_digest": "template"},
        **{"size": size, "partial": False, "partial_because": [], "first_prompt": "Mood:"},
        **{"mean_shots_kept": float(shots), "items_with_dropped_shots": 0, "label_mass": 0.5},
        **{"devices": "1 cpu", "versions": {}, "commit": None, "notes": [], "score_seconds": 1.0},
        "demo_indices": [100 * seed + shot for shot in range(shots)],
        "majority": float(np.bincount(classes).max() / size),
        "metrics": {method: calib.evaluate(each, classes) for method, each in logprobs.items()},
        "consumes": {method: USES.get(method, "nothing") for method in (*right, *refused)},
        "not_applicable": dict.fromkeys(refused, "it does not suit the task"),
    }
    return CellResult.of(info | entry, records)


def bits(marks):
    return np.array([int(mark) for mark in marks])


def results(*cells):
    return Results(list(cells))


def lines(table):
    """The table's rows as it shows them, each as a dictionary by column."""
    header, *rows = table.shown()
    return [dict(zip(header, row, strict=True)) for row in rows]
