"""A shell script that submits a cohort to Slurm: an array over the unfinished participants, then the group step.

Users' text enters the script only as quoted words.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsapp.errors import UsageError

# Slurm's default MaxArraySize is 1001. In a larger cohort, a task takes several participants.
MAX_TASKS = 1000
FOLDER = "code/slurm"
# The site's options come later on the command line, so they win.
DEFAULT_SBATCH_OPTIONS = ("--cpus-per-task=1", "--time=2:00:00")
TASK = """\
#!/bin/bash
# Arguments: the work folder or "", the number of batches of labels, those batches, and the command.
# A container can bind only a folder that exists, and this one may lie on the node's own disk.
[ -z "$1" ] || mkdir -p "$1" || exit
shift
batches=("${@:2:$1}")
labels=${batches[${SLURM_ARRAY_TASK_ID:-0}]:-}
exec "${@:$1+2}" --nprocs "${SLURM_CPUS_PER_TASK:-1}" ${labels:+--participant-label $labels}
"""


@dataclass(frozen=True)
class Submission:
    out_dir: Path
    # Those that are not finished.
    labels: Sequence[str]
    participant_command: Sequence[str]
    group_command: Sequence[str] | None
    sbatch_options: Sequence[str]
    max_running: int | None
    max_tasks: int
    work_dir: Path | None

    @property
    def folder(self) -> Path:
        return self.out_dir / FOLDER


def submission_script(submission: Submission) -> str:
    """The text of a bash script that submits the jobs."""
    lines = [
        "#!/bin/bash",
        "set -euo pipefail",
        shlex.join(["mkdir", "-p", str(submission.folder)]),
        shlex.join(["cd", str(submission.folder)]),
        f"cat > task.sh <<'END'\n{TASK}END",
    ]
    sbatch = ["sbatch", "--parsable", *DEFAULT_SBATCH_OPTIONS, *submission.sbatch_options]
    script = ["task.sh", str(submission.work_dir or "")]
    logs, dependency = str(submission.folder).replace("%", "%%"), ""
    if count := min(len(submission.labels), submission.max_tasks):
        batches = [" ".join(submission.labels[first::count]) for first in range(count)]
        limit = f"%{submission.max_running}" if submission.max_running else ""
        array = ["--job-name=brainrisk", f"--array=0-{count - 1}{limit}", f"--output={logs}/participant-%A_%a.log"]
        task = [*script, str(count), *batches, *submission.participant_command]
        lines.append(f"array=$({shlex.join([*sbatch, *array, *task])})")
        lines.append(f'echo "Submitted {len(submission.labels)} participants as job ${{array%%;*}}"')
        dependency = '--dependency="afterany:${array%%;*}" '  # any: a failed participant must not block it
    else:
        lines.append('echo "Every participant is finished"')
    if submission.group_command:
        group = shlex.join([*sbatch, "--job-name=brainrisk-group", f"--output={logs}/group-%j.log"])
        lines += [
            "# The group step replaces saved models, so keep copies here.",
            "(cd ../.. && [ ! -d group ] || find group -name model.json -exec cp --parents --backup=numbered -t "
            f"{FOLDER} {{}} +)",
            f"group=$({group} {dependency}{shlex.join([*script, '0', *submission.group_command])})",
            'echo "Submitted the group step as job ${group%%;*}"',
        ]
    return "\n".join([*lines, 'echo "Logs: $PWD"', ""])


def in_container(runtime: str, image: Path, inputs: Sequence[Path], outputs: Sequence[Path]) -> list[str]:
    """The start of a command that sees these paths where the host has them, the inputs read-only."""
    binds = []
    for path in sorted({*inputs, *outputs}):
        if set(str(path)) & set(":,"):
            raise UsageError(f"{path}: {runtime} cannot bind a path with a colon or a comma")
        binds += ["--bind", f"{path}:{path}:{'rw' if path in outputs else 'ro'}"]
    return [runtime, "exec", "--cleanenv", "--no-home", *binds, str(image), "brainrisk"]
