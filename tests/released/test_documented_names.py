"""The commands, flags, functions, keywords and attributes that a released manual showed exist.

Add a name here when a release documents it. Names that no manual showed are free to change.
"""

import operator
import sys
from pathlib import Path

import pytest
import typer
from public_interface import parameters

import calib
import data
import experiments
import gpt
from experiments.cli.main import app

TABLE = """--train --test --text-column --label-column --train-columns --test-columns --file-type
    --labels --instruction --template --balanced --encoding --dry-run"""
HOSTS = "--coordinator --hosts --rank --detect-cluster"
PROMPTING = f"""{TABLE} {HOSTS} --model --task --out --shots --format --attention --dtype --overflow
    --probe --prior --labelled --chat --chat-prefill --endpoint --tokenizer --concurrency --mesh
    --data-dir"""
SWEEPING = f"{PROMPTING} --seeds --limit --methods --config --no-report"
FLAGS = {
    "run": f"""{SWEEPING} --select --scoring --verbalizer --probe-set --ensemble --window --stride
        --contamination""",
    "study": f"{SWEEPING} --orders --corpus",
    "predict": f"{PROMPTING} --seed --method --max-error --save-calibration --calibration",
    "report": "--out --compare --methods --figure-size --figure-format",
    "adapt": f"""{HOSTS} --model --attention --text --out --steps --batch --length --learning-rate
        --warmup --weight-decay --clip --held-out --seed --dtype --accumulate --rematerialise --gate
        --no-gate --save-every --mesh""",
    "contamination": "--task --data-dir --corpus --crawl-date --out",
    "plan": "--model --topology --dtype --tokens --mesh",
    "convert": "--out --num-heads --tokenizer",
    "tasks": "",
}
KEYWORDS_OF_FLAGS = {"--probe": "probes", "--no-report": "report", "--no-gate": "gate"}

SIGNATURES = {
    "calib.contextual": "logprobs probes",
    "calib.evaluate": "logprobs answers",
    "data.load_datasets": "names data_dir",
    "experiments.study": "name",
    "experiments.CellResult.correct": "self method",
    "experiments.Evidence.score": "self inputs shots",
    "experiments.Evidence.score_prompts": "self prompts",
    "experiments.Evidence.training_rows": "self count",
    "experiments.Method": "name function consumes",
    "gpt.load": "model dtype mesh",
    "gpt.convert": "source out num_heads tokenizer",
    "gpt.Layout": "name",
    "gpt.Prompt": "shots instruction",
    "gpt.LanguageModel.score": "self contexts options attention",
    "gpt.LanguageModel.generate": "self contexts max_tokens stop attention",
    "gpt.LanguageModel.logits": "self tokens positions attend",
    "gpt.LanguageModel.inspect": "self context attention",
}
NAMES = {
    calib: """normalise contextual contextual_released batch leave_one_out prototypical pride auto
        linear oracle oracle_heldout cluster hidden fit_contextual fit_batch fit_linear fit_oracle
        fit_cluster fit_hidden fit_temperature acceptance_threshold first_token first_token_released
        predict evaluate label_mass paired_interval ClassWeights.apply AffineMap.apply
        Readout.apply""",
    data: "task_names",
    experiments: """load NotApplicable Results.to_pandas Results.items_to_pandas Classifier.fit
        Classifier.predict Classifier.predict_proba Classifier.accepted Classifier.save
        Classifier.load""",
    gpt: "BLANK Input Label TokenRoles",
}


def lacking(value, names):
    """The names that `value` lacks. A property counts without being computed."""
    return set(names.split()) - set(dir(value))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags_and_its_function_takes_them_as_keywords(command):
    options = typer.main.get_command(app).commands[command].params
    flags = set(FLAGS[command].split())
    assert flags <= {spelling for each in options for spelling in each.opts + each.secondary_opts}
    if command not in ("convert", "tasks"):
        flags -= set(HOSTS.split())
        keywords = {KEYWORDS_OF_FLAGS.get(flag, flag[2:].replace("-", "_")) for flag in flags}
        keywords |= {"on_cell"} if command in ("run", "study") else set()
        assert keywords <= parameters(getattr(experiments, command)).keys()


def test_a_classifier_takes_the_options_of_predict():
    options = """model shots method seed labels instruction template balanced attention dtype
        overflow probes prior labelled max_error chat chat_prefill endpoint tokenizer concurrency
        mesh"""
    assert set(options.split()) <= experiments.Classifier().get_params().keys()


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_keep_their_names_and_places(name):
    package, path = name.split(".", 1)
    shown = SIGNATURES[name].split()
    function = operator.attrgetter(path)(sys.modules[package])
    assert list(parameters(function))[: len(shown)] == shown


def test_the_packages_keep_their_names():
    for package, names in NAMES.items():
        operator.attrgetter(*names.split())(package)
    for error in (experiments.RunError, data.DataError, gpt.ModelError):
        assert issubclass(error, ValueError)


def test_results_and_what_a_user_s_functions_get_keep_their_attributes(run):
    given = {}

    def method(evidence):
        given["evidence"] = evidence
        return evidence.logprobs

    def mask(query, key, layer, head):
        given["roles"] = key
        return key.index <= query.index

    (cell,) = run(methods=[method], attention=mask, seeds=0, limit=2).cells
    assert not lacking(cell, "info records logprobs answers")
    assert not lacking(given["roles"], "index shot is_input is_label is_item is_answer")
    assert not lacking(
        given["evidence"],
        """logprobs inputs labels label_lengths shots shot_classes seed probes prior probe_logprobs
        domain_logprobs cue_logprobs left_out_logprobs states labelled""",
    )


@pytest.mark.slow
def test_predictions_fits_and_data_sets_keep_their_attributes(tiny_folder, load_once):
    table = Path(__file__).parent / "v2/tasks/few.csv"
    result = experiments.predict(model=tiny_folder, train=table, shots=1, method="none")
    assert not lacking(result, "classes labels probabilities accepted")
    scores, answers = [[-1.0, -2.0], [-2.0, -1.0]], [0, 1]
    assert not lacking(calib.fit_contextual(scores), "log_weights")
    assert not lacking(calib.fit_linear(scores, answers), "matrix bias")
    (demo,) = data.load_datasets(["demo"])
    assert not lacking(demo.task, "classes")
    assert not lacking(demo.train[0], "fields answer") and not lacking(demo.test[0], "fields")
