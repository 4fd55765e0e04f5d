"""Checks what users pass to the methods of `LanguageModel`, and puts it in the engine's form."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpt.config import ModelConfig
from gpt.errors import ModelError


def check_list(name: str, value: object) -> None:
    if not _is_list(value):
        raise ModelError(
            f"{name} must be a list, not {type(value).__name__}; put brackets around a single one."
        )


def check_options(contexts: Sequence[object], options: Sequence[object]) -> None:
    check_list("contexts", contexts)
    check_list("options", options)
    if len(options) != len(contexts) or not all(map(_is_list, options)):
        raise ModelError("options must hold one list of answers for each context.")


def stop_strings(stop: str | Sequence[str]) -> list[str]:
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) for text in stops):
        raise ModelError(f"stop takes a string or a list of strings, not {stop!r:.60}.")
    if not all(stops):
        raise ModelError("A stop string is empty. Leave it out.")
    return stops


def option_weights(weights: Sequence[ArrayLike] | np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """Returns the weights of all options in one array. `counts` are each context's options."""
    check_list("weights", weights)
    rows = [_numbers("weights", row) for row in weights]
    if len(rows) != len(counts):
        raise ModelError(
            f"weights has {len(rows)} rows. Give one for each of the {len(counts)} contexts."
        )
    for number, (row, count) in enumerate(zip(rows, counts, strict=True)):
        if row.shape != (count,) or not np.isfinite(row).all():
            raise ModelError(
                f"weights[{number}] needs a finite number for each of that context's "
                f"{count} options, not {row.tolist()!r:.60}."
            )
    return np.concatenate([[], *rows])


def positions_and_masks(
    config: ModelConfig, ids: np.ndarray, positions: ArrayLike, attend: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions [T, 2] and the masks [layers or 1, heads or 1, T, T] of `logits`."""
    position_ids, mask = _numbers("positions", positions), _numbers("attend", attend)
    shapes = (ids.shape, (2, len(ids)))
    if not len(ids) or position_ids.shape not in shapes or mask.shape[-2:] != 2 * ids.shape:
        raise ModelError(
            "tokens, positions and attend need shapes [T], [T] or [2, T], and [T, T] with "
            f"T > 0, not {ids.shape}, {position_ids.shape} and {mask.shape}."
        )
    if position_ids.ndim == 1:
        position_ids = np.stack([position_ids, np.zeros_like(position_ids)])
    if position_ids[1].any() and config.positions != "learned-2d":
        raise ModelError("This model has no block positions. Give positions of shape [T].")
    if not np.isin(position_ids, range(count := config.position_count)).all():
        raise ModelError(f"Positions must be whole numbers from 0 to {count - 1}.")
    return position_ids.T.astype(np.int32), _visibility(_by_layer_and_head(mask, config))


def _is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be an array of numbers, not {values!r:.60}.") from None


def _by_layer_and_head(mask: np.ndarray, config: ModelConfig) -> np.ndarray:
    layers, heads = config.num_layers, config.num_heads
    # With as many heads as layers, three axes would be ambiguous.
    if mask.ndim == 2 or (mask.ndim == 3 and len(mask) == layers != heads):
        return mask.reshape(-1, 1, *mask.shape[-2:])
    if mask.ndim != 4 or len(mask) not in (1, layers) or mask.shape[1] not in (1, heads):
        raise ModelError(
            f"attend has shape {mask.shape}. For masks by layer or by head, give four axes: "
            f"[{layers} layers or 1, {heads} heads or 1, T, T]."
        )
    return mask


def _visibility(mask: np.ndarray) -> np.ndarray:
    """Converts `attend` to booleans. A softmax over an empty row would attend to every token."""
    # A mask of only zeros is most likely an additive one that hides nothing.
    if not np.isin(mask, (0, 1)).all() or (mask.shape[-1] > 1 and not mask.any()):
        raise ModelError(
            "attend must be true (or 1) where a token is visible, and false (or 0) elsewhere. "
            "For an additive mask, pass `mask == 0`."
        )
    return (mask == 1) | np.eye(mask.shape[-1], dtype=bool) & ~mask.any(-1, keepdims=True)
