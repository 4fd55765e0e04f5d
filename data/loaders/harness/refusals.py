"""Tells from a task's definition whether tare can give exactly the harness's score."""

from lm_eval.api.registry import DEFAULT_METRIC_REGISTRY
from lm_eval.models.utils import normalize_gen_kwargs

from data.errors import DataError
from data.loaders.harness.definitions import Config
from data.schema.task import HARNESS_PREFIX

METHOD_OF_METRIC = {"acc": "none", "acc_norm": "per-character"}

_USUAL_AGGREGATION = dict.fromkeys(["acc", "acc_norm", "exact_match"], "mean")
_UNSUPPORTED_KEYS = {
    "class": "it is a Python class, which makes its own requests",
    "doc_to_image": "it has images",
    "doc_to_audio": "it has audio",
    "unsafe_code": "it runs the code that the model writes",
    "use_prompt": "it takes its prompts from PromptSource",
}
_UNUSED_IF_GREEDY = ("do_sample", "temperature", "top_p", "top_k", "min_p")
_NEUTRAL_VALUES = {"num_beams": 1, "repetition_penalty": 1}


def refusal(task: str, reason: str) -> DataError:
    return DataError(
        f"tare cannot reproduce {HARNESS_PREFIX}{task} exactly, because {reason}. To run it "
        "without calibration, use `python -m experiments.harness`."
    )


def why_refused(config: Config) -> str | None:
    """The reason why the task cannot be reproduced, or None if it can."""
    kind = config.get("output_type", "generate_until")
    if reasons := [reason for key, reason in _UNSUPPORTED_KEYS.items() if config.get(key)]:
        return reasons[0]
    if kind not in ("multiple_choice", "loglikelihood", "generate_until"):
        return f"its output type is {kind}"
    if (config.get("fewshot_config") or {}).get("sampler", "default") not in ("default", "first_n"):
        return "it draws shots with a sampler of its own"
    if kind == "generate_until":
        return _why_not_generated(config)
    if config.get("process_results") or config.get("filter_list"):
        return "it turns log-probabilities into a score with code of its own"
    if not METHOD_OF_METRIC.keys() & set(mean_metrics(config)):
        return "it reports neither acc nor acc_norm"
    if kind == "multiple_choice" and config.get("target_delimiter", " ").strip():
        return "it scores a target_delimiter that is not white space"
    return None


def _why_not_generated(config: Config) -> str | None:
    settings = normalize_gen_kwargs(config.get("generation_kwargs") or {})
    if settings["do_sample"] or config.get("repeats", 1) > 1:
        return "it samples its answers, and tare generates greedily"
    for key, value in settings.items():
        is_known = key in ("until", "max_gen_toks", *_UNUSED_IF_GREEDY)
        if not is_known and value != _NEUTRAL_VALUES.get(key):
            return f"it generates with {key}"
    if not mean_metrics(config):
        return "none of its metrics is a mean of the items' scores, as accuracy is"
    return None


def mean_metrics(config: Config) -> list[str]:
    """The names of the metrics that are means over the items, and in which higher is better."""
    usual = DEFAULT_METRIC_REGISTRY[config.get("output_type", "generate_until")]
    return [
        entry["metric"].__name__ if callable(entry["metric"]) else entry["metric"]
        for entry in config.get("metric_list") or [{"metric": name} for name in usual]
        if entry.get("aggregation", _USUAL_AGGREGATION.get(entry["metric"])) == "mean"
        and entry.get("higher_is_better", True)
    ]
