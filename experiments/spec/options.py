"""The options of `run`, `study`, `predict` and `Classifier`, each declared once.

Flags, keywords, the keys of sweep files, the identity of cells and `docs/reference.md` all derive
from these fields. The code reads a new setting as `job.settings.NAME`, and a new axis as
`job.cell.axes["NAME"]`. To keep `--help` fast, this module imports nothing heavy.
"""

from typing import Any, Literal, Self

from pydantic import model_validator

from experiments.errors import RunError
from experiments.spec import parsers, usage
from experiments.spec.declaring import PREDICTORS, Form, Options, Role, option
from experiments.spec.parsers import PATH, SWITCH, TEXT

Chat = Literal["chat", "chat-prefill"]

USUAL_LABELLED_ROWS, MOST_LABELLED_ROWS = 1000, 5000
AXIS, SETTING = Role.AXIS, Role.SETTING
SWEEPS = ("run", "study")
ON_FILES = ("run", "study", "predict")


class ModelOptions(Options):
    """The model"""

    model: tuple[str, ...] = option(
        "The model: a folder, or a Hugging Face id as OWNER/NAME or OWNER/NAME@REVISION.",
        PATH,
        AXIS,
        default="gpt2",
        absent=None,
    )
    dtype: str = option("Compute in float32 or bfloat16.", TEXT, SETTING, default="float32")
    mesh: Any = option(
        "Shard over this device mesh, as in data=2,model=4. The default is TARE_MESH, or else all "
        "devices.",
        parsers.MESH,
    )
    endpoint: str | None = option(
        "Score through this completions server, as in http://127.0.0.1:8080/v1, which knows the "
        "model as --model. Any key is read from TARE_API_KEY.",
        TEXT,
        SETTING,
    )
    tokenizer: str | None = option(
        "With --endpoint, take the tokenizer from this Hugging Face id or folder.", PATH
    )
    concurrency: int | None = option(
        "With --endpoint, keep at most this many requests in flight.", parsers.WHOLE
    )

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if self.endpoint is not None and (self.dtype != "float32" or self.mesh is not None):
            raise RunError(
                "With --endpoint the server runs the model. Leave out --dtype and --mesh."
            )
        for flag, value in [("--tokenizer", self.tokenizer), ("--concurrency", self.concurrency)]:
            if value is not None and self.endpoint is None:
                raise RunError(
                    f"{flag} is for a model on a server. Give --endpoint, or leave it out."
                )
        return self


class DataOptions(Options):
    """The data"""

    task: tuple[str, ...] | None = option(
        "The task: a name from `tare tasks`, a group's member such as lama/P19, or a task file. By "
        "default, one is inferred from --train and --test.",
        PATH,
        AXIS,
        help_in={
            "study": "Use these built-in tasks or task files in place of the study's own.",
            "predict": "Take the prompt, and without --train the shots, from this task.",
            "Classifier": "Take the prompt from this task.",
        },
    )
    limit: int | Literal["all"] | None = option(
        "Evaluate this many random test rows, or all. The task sets the default.",
        parsers.count_or_all("a positive whole number", least=1),
        SETTING,
        commands=SWEEPS,
        why_unused=usage.with_single_documents,
    )
    data_dir: str | None = option(
        "Read data sets from this folder (or TARE_DATA_DIR) instead of downloading them.",
        PATH,
        commands=ON_FILES,
    )
    train: str | None = option(
        "Draw the shots from this labelled table, or from tfds:NAME:SPLIT.", PATH, commands=ON_FILES
    )
    test: str | None = option(
        "Evaluate the rows of this table. The default is --train.",
        PATH,
        commands=ON_FILES,
        help_in={"predict": "Label the rows of this table. The default is --train."},
    )
    text_column: str | list[str] | None = option(
        "Name the text column, or two for a pair. By default it is inferred.",
        parsers.COLUMNS,
        form=Form.PARTS,
        commands=ON_FILES,
    )
    label_column: str | None = option(
        "Name the label column. By default it is inferred.", TEXT, commands=ON_FILES
    )
    train_columns: str | list[str] | None = option(
        "Name the columns of a --train file with no header, as in label,text.",
        parsers.COLUMNS,
        commands=ON_FILES,
    )
    test_columns: str | list[str] | None = option(
        "Name the columns of a --test file with no header.", parsers.COLUMNS, commands=ON_FILES
    )
    file_type: str | None = option(
        "Read the files as csv, quoted-csv, tsv, txt, json, jsonl and so on.",
        TEXT,
        commands=ON_FILES,
    )
    encoding: str | None = option(
        "Read files that are not Unicode in this encoding, such as cp1250.", TEXT, commands=ON_FILES
    )


class PromptOptions(Options):
    """The prompt"""

    format: tuple[str, ...] | None = option(
        "Choose among the task's prompt formats by name, or take all.",
        TEXT,
        AXIS,
        absent="default",
        help_in=dict.fromkeys(PREDICTORS, "Choose one of the task's prompt formats by name."),
    )
    attention: tuple[Any, ...] | None = option(
        "The attention mask: causal, prefix, prefix-sink, block, parallel, window:W, window:W+S, "
        "infill, gmask, or your own function as FILE.py:NAME. The default is the one that the "
        "model was trained with.",
        parsers.LAYOUT,
        AXIS,
    )
    shots: tuple[int, ...] | None = option(
        "Put this many labelled examples in the prompt. The task sets the default, usually 4.",
        parsers.COUNTS,
        AXIS,
    )
    seeds: tuple[int, ...] | None = option(
        "Draw one set of shots with each of these seeds, as in 0-4. The task sets the default.",
        parsers.COUNTS,
        AXIS,
        singular="seed",
        help_in=dict.fromkeys(PREDICTORS, "Seed the draw of shots. The default is 0."),
    )
    select: tuple[Any, ...] | None = option(
        "How the shots are chosen: random, balanced, nearest, nearest-states, or by your own "
        "similarity as FILE.py:NAME.",
        parsers.name_or_object("a name or a function", "SelectorLike"),
        AXIS,
        absent="random",
        help_in={"Classifier": "How the shots are drawn: random or balanced."},
    )
    balanced: bool = option(
        "Draw the shots evenly from the classes.",
        SWITCH,
        default=False,
        why_unused=usage.without_shots,
    )
    scoring: tuple[str, ...] = option(
        "Score each label given the input (direct), or the input given each label (channel).",
        parsers.one_of("direct", "channel"),
        AXIS,
        default="direct",
    )
    labels: Any = option(
        "Set the label words (the verbalizer), as in '0=bad,1=good|great'.",
        parsers.LABELS,
        form=Form.PARTS,
    )
    verbalizer: tuple[Any, ...] | None = option(
        "Compare sets of label words. Each is a value of --labels, such as bad,good, or default "
        "for the task's own.",
        parsers.LABELS,
        AXIS,
        form=Form.REPEATED,
        commands=SWEEPS,
        excludes=("labels",),
    )
    instruction: str | None = option(
        "Start every prompt with this text.", parsers.PROMPT_TEXT, may_be_empty=True
    )
    template: str | None = option(
        r"Set how an example is written, as in 'Review: {input}\nMood: {answer}'.",
        parsers.PROMPT_TEXT,
    )
    chat: Chat | None = option(
        "Write prompts as conversations, in the model's chat template.", SWITCH, SETTING
    )
    chat_prefill: bool = option(
        "Do as --chat, but open the assistant's turn with each example's last line. For a task "
        "with classes, an instruction-tuned model gets this by default.",
        SWITCH,
        default=False,
    )
    no_chat: bool = option(
        "Write plain prompts, even for an instruction-tuned model.",
        SWITCH,
        default=False,
        excludes=("chat", "chat_prefill"),
    )
    overflow: str | None = option(
        "What to do with a prompt that is too long: drop-shots, truncate or error. The task sets "
        "the default.",
        parsers.one_of("drop-shots", "truncate", "error"),
        SETTING,
        why_unused=usage.with_only_documents,
    )
    window: int | None = option(
        "Score long documents in windows of this many tokens. The default is the model's context "
        "window, up to 2048.",
        parsers.POSITIVE,
        SETTING,
        commands=("run",),
    )
    stride: int | None = option(
        "Move the window over a document by this many tokens at a time.",
        parsers.POSITIVE,
        SETTING,
        commands=("run",),
    )

    @model_validator(mode="before")
    @classmethod
    def _merge_chat_switches(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Afterwards `chat` names the kind of conversation, and `no_chat` rules out any."""
        kind = "chat-prefill" if given.get("chat_prefill") else given.get("chat") and "chat"
        return given | {
            "chat": kind or None,
            "no_chat": kind is False or bool(given.get("no_chat")),
        }


class CalibrationOptions(Options):
    """The calibration"""

    methods: tuple[Any, ...] | None = option(
        "Apply these calibration methods, or all. The uncalibrated baseline, none, always runs. "
        "The default is contextual and batch, and on your own tables also recommended.",
        parsers.name_or_object("a method's name, or a function", "MethodLike"),
        form=Form.LIST,
        singular="method",
        help_in={"study": "Apply these calibration methods, or all. The study sets the default."}
        | dict.fromkeys(
            PREDICTORS,
            "Calibrate with this method. The default, recommended, chooses one by the number of "
            "rows and by the results on labelled rows.",
        ),
    )
    probes: tuple[str, ...] | None = option(
        "Estimate the prompt's bias from these content-free inputs, instead of N/A, [MASK] and the "
        "empty string.",
        TEXT,
        SETTING,
        form=Form.REPEATED,
        flag_name="probe",
        may_be_empty=True,
        why_unused=usage.without_probes,
    )
    probe_set: tuple[tuple[str, ...], ...] | None = option(
        "Compare sets of content-free inputs, each of them comma-separated.",
        parsers.PROBE_SET,
        AXIS,
        form=Form.REPEATED,
        commands=SWEEPS,
        excludes=("probes",),
        may_be_empty=True,
        why_unused=usage.without_probes,
    )
    prior: tuple[float, ...] | Literal["train"] | None = option(
        "Tell the methods auto, batch, cluster and hidden the class proportions, in the task's "
        "order of classes, as in 0.8,0.2. With train, they are counted in the training rows.",
        parsers.PRIOR,
        SETTING,
        why_unused=usage.without_prior,
    )
    labelled: int | Literal["all"] | None = option(
        "Fit the method hidden, and predict's confidences, on this many training rows, or all. The "
        f"default is all, up to {USUAL_LABELLED_ROWS:,}.",
        parsers.count_or_all(f"0 to {MOST_LABELLED_ROWS:,} rows", 0, MOST_LABELLED_ROWS),
        SETTING,
        why_unused=usage.without_labelled_rows,
    )
    ensemble: tuple[str, ...] = option(
        "Also average the probabilities over seeds, over formats, or over each.",
        parsers.one_of("seeds", "formats"),
        default=(),
        form=Form.LIST,
        commands=SWEEPS,
    )
    max_error: float | None = option(
        "Mark the most confident rows as accepted, as many as keep their error rate under this "
        "share, such as 0.1.",
        parsers.SHARE,
        commands=PREDICTORS,
    )
    save_calibration: str | None = option(
        "Save the prompt and the fitted calibration in this .json file.",
        PATH,
        commands=("predict",),
    )
    calibration: str | None = option(
        "Apply a file from --save-calibration, instead of using --train.",
        PATH,
        commands=("predict",),
    )

    @property
    def most_labelled_rows(self) -> int:
        if self.labelled is None:
            return USUAL_LABELLED_ROWS
        return MOST_LABELLED_ROWS if self.labelled == "all" else self.labelled

    @property
    def probe_texts(self) -> tuple[str, ...]:
        from calib.content_free import PROBES  # loads NumPy

        return self.probes or PROBES


class RunOptions(Options):
    """The run"""

    out: str | None = option(
        "Store the results in this folder. The default is runs/default.",
        PATH,
        commands=ON_FILES,
        help_in={
            "study": "Store the results in this folder. The default is runs/NAME.",
            "predict": "Write this .csv, .tsv, .xlsx, .jsonl, .json or .parquet file. The command "
            "line requires it.",
        },
    )
    dry_run: bool = option(
        "Show the first prompt and the size of the run, and stop.",
        SWITCH,
        default=False,
        commands=ON_FILES,
    )
    report: bool = option(
        "Write the HTML report at the end.", SWITCH, default=True, commands=SWEEPS
    )
    config: str | None = option(
        "Take the options that are not given here from the keys of this YAML file.",
        PATH,
        commands=SWEEPS,
    )
    contamination: str | None = option(
        "Split the scores into clean and contaminated items, by this file from `tare "
        "contamination`.",
        PATH,
        commands=SWEEPS,
    )
    orders: int | None = option(
        "Try at most this many orders of the shots. The default is 24 in the order study, and only "
        "the drawn order in the attention study.",
        parsers.WHOLE,
        commands=("study",),
    )
    corpus: tuple[str, ...] | None = option(
        "In the bias study, count the answers' frequencies in these text files.",
        PATH,
        form=Form.LIST,
        commands=("study",),
    )
    on_cell: Any = option(
        "Call this function with each `CellResult`, as soon as it is finished and stored.",
        parsers.FUNCTION,
        commands=SWEEPS,
        is_python_only=True,
    )


class Spec(ModelOptions, DataOptions, PromptOptions, CalibrationOptions, RunOptions):
    """An experiment as its user described it: `Spec.of("run", task="sst2", shots=[0, 4])`.

    None stands for the default of the task or the model, which cells and jobs fill in.
    """
