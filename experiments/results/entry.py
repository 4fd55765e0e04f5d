"""The keys of a cell's entry and of its records, as `docs/run-folder.md` describes them.

A cell is one model evaluated on one task, with one format, attention layout and list of shots.
These types are plain dictionaries at run time and JSON objects on disk.
"""

from typing import Literal, NotRequired, TypedDict

from data.schema.task import Kind

Metrics = dict[str, dict[str, float]]
"""For each method, the value of each metric."""


class CellHeader(TypedDict):
    """What is known about a cell before it is evaluated.

    It has every value of `Job.options`. List one here only if code reads it by name.
    """

    model: str
    step: NotRequired[int]  # the training step of its weights
    parameters: NotRequired[int]  # absent for a model on a server
    task: str
    format: str
    attention: str
    shots: int
    seed: int
    variant: str  # a study's own choice of shots, such as "order 2-1-3"; otherwise empty
    select: str  # how the shots were chosen
    scoring: str  # direct or channel
    verbalizer: NotRequired[str]  # the label words, if a flag gave them
    probe_set: NotRequired[str]  # the content-free inputs, if a flag gave them
    chat: NotRequired[Literal["chat", "chat-prefill"]]  # the flag, if one was given
    endpoint: NotRequired[str]  # the server that computed the scores, if one did
    stale: NotRequired[list[str]]  # which of data, prompt, weights and mask have changed since
    trained_for_attention: bool
    source: NotRequired[list[str]]  # the user's files and columns behind the task, in short
    source_digest: NotRequired[str]  # covers those, with their whole paths
    task_suffix: NotRequired[str]  # the end of `task` that tells it from another of its name
    # The task, and how it counts in its group (such as MMLU) and category (such as STEM).
    group: str | None
    group_size: int
    category: str | None
    category_size: int
    average: Literal["members", "items", "normalised", "files"]
    description: str
    credit: str
    kind: Kind
    benchmark: bool
    explain: NotRequired[bool]
    ensemble: NotRequired[list[str]]  # the flag --ensemble, if it was given
    metric: str  # the benchmark's own name for its score
    chance: float
    released: str | None
    not_zero_shot: bool
    size: int  # the number of evaluated items
    test_rows: NotRequired[int]  # the number that they were drawn from
    standing_notes: list[str]  # warnings about the data and the model, whatever the scores
    # The settings that decide the numbers.
    demo_indices: list[int]  # the shots' rows in the training file
    limit: int | Literal["all"]
    rotate: NotRequired[bool]
    dtype: str
    overflow: str
    window: int | None
    stride: int | None
    probes: list[str]
    prior: list[float] | None
    prior_from: NotRequired[Literal["train"]]  # if `prior` has the training file's shares
    labelled: NotRequired[int | Literal["all"]]  # the flag --labelled, if it was given
    weights_digest: str
    model_digest: str  # covers the weights, the config and the numerics
    tokenizer_digest: str | None
    attention_digest: NotRequired[str]  # tells versions of a user's mask function apart
    chat_digest: NotRequired[str]  # covers the chat template
    template_digest: NotRequired[str]  # covers the prompt, but not its shots or label words
    selector_digest: NotRequired[str]  # tells versions of a selector apart
    shots_digest: NotRequired[str]  # covers each item's shots, if it has its own
    revision: NotRequired[str]  # the commit of the model's repository on the hub
    rows_digest: str
    data_digest: str  # covers the rows, and the rules that turn them into prompts
    fingerprint: str  # a stored cell is reused only if this digest of the settings is the same


class AttentionShares(TypedDict):
    """How the last token of a prompt divides its attention. Each list has an entry per layer."""

    items: int  # the shares are means over this many items, and over the heads
    by_part: dict[str, list[float]]
    by_shot: list[list[float]]  # [layers, shots], without the prompt's first token
    by_label: list[list[float]]  # the same for only the shots' labels


class Calibration(TypedDict):
    """A method's W and b for one group of items: `log_weights`, or else `matrix` and `bias`."""

    shots_kept: int
    rows: NotRequired[list[int]]  # the group's test rows, if its shots are not the cell's
    log_weights: NotRequired[list[float]]  # to add to an item's log-probabilities
    matrix: NotRequired[list[list[float]]]  # for W p + b, where p sums to 1 over the classes
    bias: NotRequired[list[float]]


class CellFacts(TypedDict, total=False):
    """What an evaluator adds to the entry. The keys depend on the kind of task."""

    labels: list[str] | None  # each class's first label word; None for a task without classes
    demo_answers: list[str]
    # Every kind but documents.
    first_prompt: str
    mean_shots_kept: float
    items_with_dropped_shots: int
    harness_metrics: dict[str, str]  # lm-evaluation-harness's name for a method's accuracy
    last_token_attention: AttentionShares  # only from `tare study attention`
    # Classes.
    label_mass: float  # the mean probability that the answer starts with a label word
    majority: float  # the share of the most common answer
    probe_logprobs: dict[str, list[list[float]]]  # [probes, classes] for each count of shots kept
    calibrations: dict[str, list[Calibration]]  # for each method that is a W and b
    chosen: dict[str, str]  # for `recommended`, the method that it stood for
    # Classes, from a server that lists only its likeliest tokens. Other scores are then None.
    top_tokens: int
    items_with_unlisted_labels: int
    # Documents.
    bytes: int
    subsets: dict[str, dict[str, float]]
    weighted_subsets: list[int]  # how many of the weighted subsets ran, and how many there are


class PartScores(TypedDict):
    """The main metric over some of a cell's items."""

    size: int
    metrics: Metrics
    bytes: NotRequired[int]


class Contamination(TypedDict):
    """What a contamination scan says about a cell. The scores are absent without a corpus."""

    corpus: list[str]
    crawl_date: str | None
    after_crawl: bool | None
    clean: NotRequired[PartScores]
    contaminated: NotRequired[PartScores]
    too_short: NotRequired[PartScores]


class CellInfo(CellHeader, CellFacts):
    """A finished cell's whole entry in `results.json`."""

    devices: str
    versions: dict[str, str | None]
    commit: str | None
    partial: bool  # whether some of the published items were left out
    partial_because: list[str]
    metrics: Metrics
    consumes: dict[str, str]  # for each requested method, what it uses besides the prompt
    not_applicable: dict[str, str]  # for each method without a result, the reason
    methods_version: int  # the version of the kind of task, when a method last ran
    method_versions: dict[str, str]  # for each method, the kind's version and its own, as in 1.2
    corrections: dict[str, int]  # for each method; see `store/migration.py`
    edited_methods: NotRequired[list[str]]  # only on disk; loading makes `stale_metrics` of it
    stale_metrics: NotRequired[Metrics]  # from users' methods that have been edited since
    code_digests: NotRequired[dict[str, str]]  # for each user's function, covers its code
    notes: list[str]
    score_seconds: float
    contamination: NotRequired[Contamination]
    stopped: NotRequired[str]  # why --precision ended at this seed: precision, budget or test set
    # The run folder adds these two when it stores the cell.
    records: NotRequired[str]  # the path of the records' file, relative to the folder
    position: NotRequired[int]


class ItemRecord(TypedDict):
    """The result for one test item. Each dictionary in it is keyed by method."""

    index: int  # the item's row in the test file, from 0
    answer: str | None  # None for a document
    logprobs: list[float] | None  # one for each class or option; None for a generated answer
    predictions: dict[str, str | None]
    shots_kept: int
    confidence: NotRequired[dict[str, float]]
    right_probability: NotRequired[dict[str, float]]  # the calibrated probability of the answer
    calibrated: NotRequired[dict[str, list[float]]]  # log-probabilities, kept for --ensemble
    demo_indices: NotRequired[list[int]]  # the item's own shots, before any is dropped
    credit: NotRequired[dict[str, float]]  # from 0 to 1, where an answer can be partly right
    f1: NotRequired[dict[str, float]]
    generated: NotRequired[dict[str, str]]  # the whole text, if the harness found the answer in it
    harness_scores: NotRequired[Metrics]  # all that the harness gave that text
    first_token: NotRequired[dict[str, int | None]]
    options: NotRequired[list[str]]
    greedy: NotRequired[bool]
    tokens: NotRequired[int | list[int]]  # the length of a document, or of each label or option
    bytes: NotRequired[int]
    words: NotRequired[int]
    subset: NotRequired[str | None]
    characters_cut: NotRequired[int]
    tokens_cut: NotRequired[int]
    spare_shot: NotRequired[int]  # the training row that replaced this item among the shots
    contaminated: NotRequired[bool | None]  # None if the item is too short to tell
