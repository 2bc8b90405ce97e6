"""The submission script, run with a stand-in for sbatch that runs one task of each job at once."""

import subprocess
from pathlib import Path

import pytest

from bidsapp.cli.slurm import main
from bidsapp.runner.slurm import Submission, submission_script

SBATCH = 'sbatch() { echo "$@" >&2; while [ "$1" != task.sh ]; do shift; done; bash "$@" >&2 && echo 1; }\n'


def submit(folder, command, max_tasks=1000, work_dir=None):
    """What the jobs print."""
    submission = Submission(folder, ["01", "02", "03"], command, None, [], None, max_tasks, work_dir)
    script = SBATCH + submission_script(submission)
    return subprocess.run(["bash"], input=script, text=True, capture_output=True, check=True).stderr


def test_the_work_folder_exists_before_a_container_would_bind_it(tmp_path):
    work_dir = tmp_path / "scratch/a b"
    assert "found" in submit(tmp_path, ["bash", "-c", 'cd "$0" && echo fo""und', str(work_dir)], work_dir=work_dir)


def test_past_the_array_limit_a_task_takes_several_participants(tmp_path):
    printed = submit(tmp_path, ["echo"], max_tasks=2)
    assert "--array=0-1 " in printed
    assert "--participant-label 01 03\n" in printed


@pytest.mark.parametrize(("limit", "code"), [("1", 0), ("0", 64)])
def test_the_array_limit_is_a_flag(tmp_path, capsys, limit, code):
    bids = Path(__file__).parents[1] / "compatibility/0.1.0/rodent/bids"
    assert main(["--max-array-size", limit, "--dry-run", "--", str(bids), str(tmp_path)]) == code
    assert "--max-array-size" not in capsys.readouterr().out
