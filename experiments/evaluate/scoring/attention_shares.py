"""Measures which parts of a prompt its last token attends to. That token predicts the answer."""

import numpy as np

from experiments.backends import InspectingBackend
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.contexts import contexts_with_roles
from experiments.evaluate.scoring.store import ScoreStore
from experiments.files import digest
from experiments.results.entry import AttentionShares
from gpt.text.contexts import Context
from gpt.text.roles import TokenRoles, role_table

PARTS = ("first token", "shots' inputs", "shots' labels", "item", "instruction and template")
"""Each token counts for the first of these that it belongs to."""


def attention_shares(job: Job, store: ScoreStore) -> AttentionShares | None:
    """Averages over the cell's first `inspected_items`. Returns None if there are none."""
    backend, shot_count = job.backend, len(job.cell.demo_indices)
    if not job.cell.inspected_items or not isinstance(backend, InspectingBackend):
        return None
    contexts = contexts_with_roles(job, job.cell.inspected_items)
    keys = [digest("attention shares", c.digest(), c.spans, shot_count) for c in contexts]
    with store.writing():
        for key, context in zip(keys, contexts, strict=True):
            if key not in store:
                shares = backend.last_token_attention(context) @ _membership(context, shot_count).T
                store.add(key, shares.tolist())
    mean = np.mean([store[key] for key in keys], axis=0).round(6)
    by_part, by_shot, by_label = np.split(mean, [len(PARTS), len(PARTS) + shot_count], axis=1)
    return AttentionShares(
        items=len(keys),
        by_part=dict(zip(PARTS, by_part.T.tolist(), strict=True)),
        by_shot=by_shot.tolist(),
        by_label=by_label.tolist(),
    )


def _membership(context: Context, shot_count: int) -> np.ndarray:
    """Marks the tokens of each of `PARTS`, then of each shot, and then of each shot's label."""
    token = TokenRoles.of(role_table(context.spans))
    is_first, in_shots = token.index == 0, (token.shot >= 0) & ~token.is_item
    parts = [is_first, token.is_input & in_shots, token.is_label, token.is_item, ~is_first]
    by_part = np.argmax(parts, axis=0) == np.arange(len(PARTS))[:, None]
    place = token.shot + shot_count - token.shot[-1]  # shots that overflow are dropped in front
    by_shot = (place == np.arange(shot_count)[:, None]) & in_shots & ~is_first
    return np.concatenate([by_part, by_shot, by_shot & token.is_label])
