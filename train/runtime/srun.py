"""Support ranks that were started by Slurm's srun, one per task."""

import os
import subprocess

from ...common.errors import UserError

_FIRST_PORT, _PORTS = 20_000, 9_000  # below the range of ephemeral ports


def is_task() -> bool:
    """Return whether srun started this process as a rank. A single task or a `--pty` shell starts its own ranks."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1 and "SLURM_PTY_PORT" not in os.environ


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", "0"))


def adopt_rank() -> None:
    """Translate Slurm's environment variables into torch.distributed's, unless another launcher has set those."""
    env = os.environ
    if "RANK" in env or not is_task():
        return
    env.update(RANK=env["SLURM_PROCID"], LOCAL_RANK=env["SLURM_LOCALID"], WORLD_SIZE=env["SLURM_STEP_NUM_TASKS"])
    if "MASTER_ADDR" not in env:
        hosts = subprocess.check_output(["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]], text=True)
        env["MASTER_ADDR"] = hosts.split()[0]
    # If the port turns out to be taken, the requeued job tries another one.
    offset = 7 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"]) + 101 * restarts()
    env.setdefault("MASTER_PORT", str(_FIRST_PORT + offset % _PORTS))


def require_no_idle_gpus(local_ranks: int, gpus: int) -> None:
    if is_task() and local_ranks < gpus:
        raise UserError(
            f"This node has {gpus} GPUs for the job but runs {local_ranks} of its ranks, so some would idle. "
            f"Submit with --ntasks-per-node={gpus}, or with --gres=gpu:{local_ranks}."
        )
