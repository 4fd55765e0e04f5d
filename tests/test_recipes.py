"""The cluster scripts, with stand-ins for gcloud, srun and tare. Two folders are the workers."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[1] / "docs/recipes"
TOOLS = "bash cat dirname flock mkdir rm seq setsid sleep sort tail touch tr"
# The files `drops` and `gives-up` make a connection drop once tare runs. gcloud then repeats the
# command, or fails.
GCLOUD = """
cd "$TOP"; echo "$4" >> calls
session() {
  cd "$1"
  if [[ $2 == *"tare\\\\ run"* ]] && { rm drops || rm gives-up; } 2> /dev/null; then
    setsid bash -c "$2" &
    until [ -e running ]; do sleep 0.01; done
    kill -HUP -- -$!
    [ -e retries ] || return 255
  fi
  [ ! -e running ] || { sleep 0.2; touch released; } &
  bash -c "$2"
}
case $4 in
  list) cat state ;;
  create) echo READY > state ;;
  delete) [ ! -e undeletable ] && : > state ;;
  ssh) [ "$(cat state)" = READY ] || exit 1
       session w0 "${7#--command=}" & first=$!
       session w1 "${7#--command=}" & wait $! && wait $first ;;
  *) [ "$2" != cp ] || cat > /dev/null ;;
esac
"""
# It runs the file `on-check` or `on-run`, if there is one.
TARE = """
printf '%s\\0' "$@" >> commands; echo >> commands
echo "the log of $1"
[ ! -e "on-$1" ] || . "./on-$1"
"""
WAITS = "touch running; for _ in $(seq 999); do [ -e released ] && exit 0; sleep 0.01; done; exit 9"
FLAGS = ["--template", "It's {input}; $HOME\\n{answer}", "--mesh", "model=2", "--out", "gs://b/run"]
CHECK = ["check", "--detect-cluster", "--mesh", "model=2"]
RUN = ["run", "--detect-cluster", *FLAGS]


class Cloud:
    """Only the stand-ins and a few plain tools are on the PATH, so no real cluster is reached."""

    def __init__(self, top):
        self.top = top
        self.write("state", "")
        self.write("calls", "")
        programs = {"bin/gcloud": GCLOUD, "bin/git": "echo abc", "bin/srun": '"${@:2}"'}
        programs |= {f"{home}.venv/bin/tare": TARE for home in ("", "w0/tare/", "w1/tare/")}
        for name, text in programs.items():
            self.write(name, f"#!/usr/bin/env bash\n{text}").chmod(0o755)
        for name in TOOLS.split():
            (top / "bin" / name).symlink_to(shutil.which(name) or pytest.skip(f"needs {name}"))
        self.write("w{}/tare/abc", "")  # this commit is installed

    def write(self, name, text):
        for path in {self.top / name.format(worker) for worker in range(2)}:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return path

    def start(self, name, *arguments):
        settings = {"PATH": self.top / "bin", "TOP": self.top, "ZONE": "z", "BUCKET": "gs://b"}
        return subprocess.Popen(
            [self.top / "bin/bash", RECIPES / name, *arguments],
            cwd=self.top,
            env=settings | {"PAUSE_SECONDS": "0", "MOST_RESTARTS": "2"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, name="tpu.sh", arguments=("run", *FLAGS)):
        self.said, _ = (script := self.start(name, *arguments)).communicate()
        return script.returncode

    def commands(self, home="w0"):
        lines = (self.top / home / "commands").read_text().splitlines()
        return [line.split("\0")[:-1] for line in lines]

    @property
    def changes(self):
        calls = (self.top / "calls").read_text().split()
        return " ".join(call for call in calls if call in ("create", "delete"))


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


@pytest.mark.parametrize("files", [["drops", "retries"], ["gives-up"]])
def test_a_dropped_connection_neither_stops_nor_repeats_tare(cloud, files):
    cloud.write("w{}/on-run", WAITS)
    for name in files:
        cloud.write(f"w{{}}/{name}", "")
    assert cloud.run() == 0 and not (cloud.top / "w0" / files[0]).exists()
    assert cloud.commands("w0") == cloud.commands("w1") == [CHECK, RUN]
    assert cloud.changes == "create delete" and "the log of run" in cloud.said


def test_a_run_resumes_after_pre_emption(cloud):
    cloud.write("w1/on-run", "rm on-run; echo PREEMPTED > ../state; exit 1")
    assert cloud.run() == 0 and cloud.commands("w1") == [CHECK, RUN] * 2
    assert cloud.changes == "create delete create delete"


@pytest.mark.parametrize(("failing", "commands"), [("check", [CHECK]), ("run", [CHECK, RUN])])
def test_a_failure_on_any_worker_gives_its_status_and_deletes_the_slice(cloud, failing, commands):
    cloud.write(f"w1/on-{failing}", "exit 7")
    assert (cloud.run(), cloud.commands(), cloud.changes) == (7, commands, "create delete")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_stopping_the_script_deletes_the_slice(cloud, number):
    cloud.write("w0/on-check", WAITS)
    script = cloud.start("tpu.sh", "run", *FLAGS)
    while not (cloud.top / "w0/running").exists() and script.poll() is None:
        time.sleep(0.01)
    script.send_signal(number)
    cloud.write("w0/released", "")
    script.communicate()
    assert script.returncode and cloud.changes == "create delete"


@pytest.mark.parametrize(
    ("name", "text", "status"), [("state", "READY", 0), ("undeletable", "", 1)]
)
def test_a_slice_that_stays_is_announced(cloud, name, text, status):
    cloud.write(name, text)
    assert cloud.run() == status and "costs money until" in cloud.said.splitlines()[-1]
    assert "READY" in (cloud.top / "state").read_text()


def test_results_that_would_go_with_the_slice_are_refused(cloud):
    assert cloud.run(arguments=["run", "--out", "runs/a"]) == 2 and not cloud.changes


def test_a_slice_that_is_gone_may_be_deleted_again(cloud):
    assert cloud.run(arguments=["delete"]) == 0 and not cloud.changes


def test_a_failed_upload_stops_the_run(cloud):
    cloud.write("bin/git", '#!/usr/bin/env bash\n[ "$3" != archive ]')
    assert cloud.run() == 1 and "ssh" not in (cloud.top / "calls").read_text()


@pytest.mark.parametrize(("status", "commands"), [(0, [CHECK, RUN]), (1, [CHECK])])
def test_the_slurm_job_checks_and_then_passes_its_flags_on(cloud, status, commands):
    cloud.write("on-check", f"exit {status}")
    assert (cloud.run("slurm.sbatch", FLAGS), cloud.commands(".")) == (status, commands)
