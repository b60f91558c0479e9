"""Tell the Slurm job script how the run went, through small files, because no special exit status survives srun.

slurm/requeue.sh makes the folder and reads these files, and slurm/task.sh speaks for a rank that was killed.
Outside such a job, nothing is written.

    checkpoints, first-step   the run's folder of checkpoints, and its newest step when the job began
    stopped                   the step that the run saved when it was asked to stop
    failure                   the first failure of any rank: "error", which ends the job, or "fault WHAT HAPPENED"
    lost-contact              a rank ended only because another one did, or because the network failed
    task-survived             the ranks were not all killed at once, as they are by `scancel JOB.STEP`
    rank-N                    the rank's node and, while it makes no progress, how many collectives it has entered
"""

import os
import socket
from contextlib import suppress
from pathlib import Path


def node_name() -> str:
    """Prefer Slurm's name for this node, which is the one that `sbatch --exclude` takes."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def write(name: str, text: object = "", *, replace: bool = True) -> None:
    if folder := os.environ.get("BERTFORGE_REPORTS"):
        # A full disk must not hide the error that is being reported.
        with suppress(OSError), Path(folder, name).open("w" if replace else "x") as file:
            file.write(f"{text}\n")


def read(name: str) -> str:
    if folder := os.environ.get("BERTFORGE_REPORTS"):
        with suppress(OSError):
            return Path(folder, name).read_text()
    return ""


def run_begins(run_dir: Path) -> None:
    from ..checkpoint.format import list_checkpoints  # these import torch, and every command imports this module
    from ..checkpoint.run_dir import RunDir

    checkpoints = RunDir(run_dir).checkpoints
    write("first-step", max((checkpoint.step for checkpoint in list_checkpoints(checkpoints)), default=0))
    write("checkpoints", checkpoints.absolute())


def run_stopped(step: int) -> None:
    if marker := os.environ.get("BERTFORGE_STOP_MARKER"):  # scripts written out by 0.1.0 set only this variable
        Path(marker).write_text(f"{step}\n")


def error() -> None:
    write("failure", "error", replace=False)


def fault(description: str) -> None:
    write("failure", f"fault {description}", replace=False)
