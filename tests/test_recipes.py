"""The cluster scripts, with stand-ins for gcloud and srun that only write down what they get."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[1] / "docs/recipes"
GCLOUD = """#!/usr/bin/env bash
echo "$4" >> calls
case $4 in
  list) cat state ;;
  create) echo READY > state ;;
  ssh) [[ $7 == *"tare run"* ]] || exit 0
       echo "${7#--command=}" > command
       [ -s failures ] || exit 0
       head -n1 failures > state; sed -i 1d failures; exit 1 ;;
  *) [ "$2" != cp ] || cat > /dev/null ;;
esac
"""
FLAGS = ["--template", "It's {input}; $HOME\\n{answer}", "--out", "gs://b/run"]


@pytest.fixture
def script(tmp_path):
    """Only the stand-ins and a few plain tools are on the PATH, so no real cluster is reached."""
    (tools := tmp_path / "bin").mkdir()
    for name in ("bash", "cat", "dirname", "head", "sed", "seq", "sleep"):
        (tools / name).symlink_to(shutil.which(name))
    quoting = '#!/usr/bin/env bash\nprintf "%s\\0" "$@" > command'
    for name, text in [("gcloud", GCLOUD), ("srun", quoting), ("git", "#!/usr/bin/env bash")]:
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    settings = {"PATH": str(tools), "ZONE": "z", "BUCKET": "gs://b", "PAUSE_SECONDS": "0"}

    def call(name, *arguments):
        command = [tools / "bash", RECIPES / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True).returncode

    return call


@pytest.mark.parametrize(
    ("state_after_failure", "status", "steps"),
    [("PREEMPTED", 0, "create ssh ssh delete create ssh ssh"), ("READY", 1, "create ssh ssh")],
)
def test_a_run_restarts_only_after_pre_emption(
    script, tmp_path, state_after_failure, status, steps
):
    (tmp_path / "state").write_text("")
    (tmp_path / "failures").write_text(f"{state_after_failure}\n")
    assert script("tpu.sh", "run", *FLAGS) == status
    calls = (tmp_path / "calls").read_text().split()
    assert [call for call in calls if call in ("create", "ssh", "delete")] == steps.split()
    assert shlex.split((tmp_path / "command").read_text())[-4:] == FLAGS


def test_a_failed_upload_stops_the_run(script, tmp_path):
    (tmp_path / "state").write_text("READY")
    (tmp_path / "bin/git").write_text('#!/usr/bin/env bash\n[ "$3" != archive ]')
    assert script("tpu.sh", "run", *FLAGS) == 1 and "ssh" not in (tmp_path / "calls").read_text()


def test_the_slurm_job_passes_its_flags_on(script, tmp_path):
    assert script("slurm.sbatch", *FLAGS) == 0
    assert (tmp_path / "command").read_text().split("\0")[-7:-1] == [
        "run",
        "--detect-cluster",
        *FLAGS,
    ]
