# `python docs/reference.py` writes this file from the fields in experiments/spec/.

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Required, TypedDict

from data.loaders.user_data import Labels
from experiments.backends import MeshLike, ModelLike
from experiments.evaluate.methods.builtin import MethodLike
from experiments.results.cell_result import CellResult
from experiments.spec.grid import PathLike
from experiments.spec.selection import SelectorLike
from gpt.text.layouts import LayoutLike

class Run(TypedDict, total=False):
    model: ModelLike | Iterable[ModelLike]
    dtype: str
    mesh: MeshLike | None
    endpoint: str | None
    tokenizer: PathLike | None
    concurrency: int | None
    task: PathLike | Iterable[PathLike] | None
    limit: int | Literal["all"] | None
    data_dir: PathLike | None
    train: PathLike | None
    test: PathLike | None
    text_column: str | Sequence[str] | None
    label_column: str | None
    train_columns: str | Sequence[str] | None
    test_columns: str | Sequence[str] | None
    file_type: str | None
    encoding: str | None
    format: str | Iterable[str] | None
    attention: LayoutLike | Iterable[LayoutLike] | None
    shots: int | Iterable[int] | None
    seeds: int | Iterable[int] | None
    select: SelectorLike | Iterable[SelectorLike] | None
    balanced: bool
    scoring: str | Iterable[str]
    labels: Labels | None
    verbalizer: Labels | Iterable[Labels] | None
    instruction: str | None
    template: str | None
    chat: bool | None
    chat_prefill: bool
    no_chat: bool
    overflow: str | None
    window: int | None
    stride: int | None
    methods: MethodLike | Iterable[MethodLike] | None
    probes: str | Iterable[str] | None
    probe_set: str | Sequence[str] | Iterable[str | Sequence[str]] | None
    prior: Sequence[float] | Literal["train"] | None
    labelled: int | Literal["all"] | None
    ensemble: str | Iterable[str]
    precision: float | None
    budget: str | float | None
    rotate: bool
    compare: Sequence[str] | Iterable[Sequence[str]]
    out: PathLike | None
    dry_run: bool
    report: bool
    config: PathLike | None
    contamination: PathLike | None
    on_cell: Callable[[CellResult], object] | None

class Study(TypedDict, total=False):
    model: ModelLike | Iterable[ModelLike]
    dtype: str
    mesh: MeshLike | None
    endpoint: str | None
    tokenizer: PathLike | None
    concurrency: int | None
    task: PathLike | Iterable[PathLike] | None
    limit: int | Literal["all"] | None
    data_dir: PathLike | None
    train: PathLike | None
    test: PathLike | None
    text_column: str | Sequence[str] | None
    label_column: str | None
    train_columns: str | Sequence[str] | None
    test_columns: str | Sequence[str] | None
    file_type: str | None
    encoding: str | None
    format: str | Iterable[str] | None
    attention: LayoutLike | Iterable[LayoutLike] | None
    shots: int | Iterable[int] | None
    seeds: int | Iterable[int] | None
    select: SelectorLike | Iterable[SelectorLike] | None
    balanced: bool
    scoring: str | Iterable[str]
    labels: Labels | None
    verbalizer: Labels | Iterable[Labels] | None
    instruction: str | None
    template: str | None
    chat: bool | None
    chat_prefill: bool
    no_chat: bool
    overflow: str | None
    methods: MethodLike | Iterable[MethodLike] | None
    probes: str | Iterable[str] | None
    probe_set: str | Sequence[str] | Iterable[str | Sequence[str]] | None
    prior: Sequence[float] | Literal["train"] | None
    labelled: int | Literal["all"] | None
    ensemble: str | Iterable[str]
    precision: float | None
    budget: str | float | None
    rotate: bool
    compare: Sequence[str] | Iterable[Sequence[str]]
    out: PathLike | None
    dry_run: bool
    report: bool
    config: PathLike | None
    contamination: PathLike | None
    orders: int | None
    heads: int | None
    corpus: PathLike | Iterable[PathLike] | None
    on_cell: Callable[[CellResult], object] | None

class Predict(TypedDict, total=False):
    model: ModelLike
    dtype: str
    mesh: MeshLike | None
    endpoint: str | None
    tokenizer: PathLike | None
    concurrency: int | None
    task: PathLike | None
    data_dir: PathLike | None
    train: PathLike | None
    test: PathLike | None
    text_column: str | Sequence[str] | None
    label_column: str | None
    train_columns: str | Sequence[str] | None
    test_columns: str | Sequence[str] | None
    file_type: str | None
    encoding: str | None
    format: str | None
    attention: LayoutLike | None
    shots: int | None
    seed: int | None
    select: SelectorLike | None
    balanced: bool
    scoring: str
    labels: Labels | None
    instruction: str | None
    template: str | None
    chat: bool | None
    chat_prefill: bool
    no_chat: bool
    overflow: str | None
    method: MethodLike | None
    probes: str | Iterable[str] | None
    prior: Sequence[float] | Literal["train"] | None
    labelled: int | Literal["all"] | None
    max_error: float | None
    save_calibration: PathLike | None
    calibration: PathLike | None
    out: PathLike | None
    dry_run: bool

class Classifier(TypedDict, total=False):
    model: ModelLike
    dtype: str
    mesh: MeshLike | None
    endpoint: str | None
    tokenizer: PathLike | None
    concurrency: int | None
    task: PathLike | None
    format: str | None
    attention: LayoutLike | None
    shots: int | None
    seed: int | None
    select: SelectorLike | None
    balanced: bool
    scoring: str
    labels: Labels | None
    instruction: str | None
    template: str | None
    chat: bool | None
    chat_prefill: bool
    no_chat: bool
    overflow: str | None
    method: MethodLike | None
    probes: str | Iterable[str] | None
    prior: Sequence[float] | Literal["train"] | None
    labelled: int | Literal["all"] | None
    max_error: float | None

class Report(TypedDict, total=False):
    out: PathLike | None
    compare: Sequence[str] | Iterable[Sequence[str]]
    methods: str | Iterable[str] | None
    figure_size: str | Sequence[float] | None
    figure_format: str | Iterable[str]

class Contamination(TypedDict, total=False):
    task: Required[PathLike | Iterable[PathLike]]
    corpus: PathLike | Iterable[PathLike]
    crawl_date: str | None
    out: PathLike
    data_dir: PathLike | None

class Adapt(TypedDict, total=False):
    model: Required[PathLike]
    attention: Required[LayoutLike | Iterable[LayoutLike]]
    text: Required[PathLike | Iterable[PathLike]]
    out: Required[PathLike]
    from_scratch: bool
    evaluate: PathLike | None
    steps: int
    batch: int
    length: int
    learning_rate: float | None
    warmup: int | None
    weight_decay: float
    clip: float
    held_out: int
    seed: int
    dtype: str
    accumulate: int
    rematerialise: bool
    save_every: int
    gate: bool
    mesh: MeshLike | None

class Plan(TypedDict, total=False):
    model: Required[PathLike]
    topology: Required[str]
    dtype: str
    tokens: int | None
    mesh: MeshLike | None

class Check(TypedDict, total=False):
    mesh: MeshLike | None
