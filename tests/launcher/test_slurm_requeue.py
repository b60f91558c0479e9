"""When a job requeues itself and when it gives up, on real Slurm."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from slurm_support import TWO_RANKS, log, scripts_with_site_file, wait_for_steps, write_program
from support import BIN, ROOT, checkpoints, small_overrides, wait_until

from bertforge.train.runtime.faults import is_fault

ONE_RANK = ["-N1", "--ntasks-per-node=1", "--gres=gpu:1"]

# What the ranks of one start do. Those that need no training are shell commands, which start much faster.
TRAIN = f'exec {BIN / "bertforge"} "$@"'
IDLE = "exec env --default-signal=TERM sh -c 'echo ready; exec sleep 600'"
OVERTIME = f"scontrol update job=$SLURM_JOB_ID EndTime=now+2; {IDLE}"
KILL_RANK = f"((SLURM_PROCID == 0)) || kill -KILL $$; {IDLE}"
KILL_TASK = f"((SLURM_PROCID == 0)) || {{ sleep 1; kill -KILL $PPID $$; }}; {IDLE}"


def train_until(fault, steps_before=0):
    return f'exec {BIN / "python"} {ROOT / "tests/faulty_rank.py"} {fault} {steps_before} "$@"'


def submit(cluster, flags, starts, overrides=()):
    cases = "".join(f"{number}) {start} ;;\n" for number, start in enumerate(starts))
    program = write_program("bin/bertforge", f"case ${{SLURM_RESTART_COUNT:-0}} in\n{cases}esac")
    scripts = scripts_with_site_file(f"export PATH={program.parent}:$PATH")
    return cluster.submit(*flags, scripts / "pretrain_base.sh", "tiny", *overrides)


@pytest.fixture
def endless_run(corpus):
    return small_overrides(corpus, "run", "train.steps=100000")


def test_the_warning_fits_the_limit_and_a_chain_that_does_not_advance_ends(cluster, endless_run):
    starts = [TRAIN, train_until("early_warning"), OVERTIME, OVERTIME]
    job = submit(cluster, [*ONE_RANK, "--time=2"], starts, endless_run)
    wait_for_steps(cluster, job, 1)
    cluster.run("scontrol", "update", f"job={job}", "EndTime=now+14")  # so that the test need not wait two minutes

    assert cluster.follow(job, most_starts=4) == "FAILED"
    assert "s away, so the run saves and stops" in log().partition("Stopped after step")[0]
    *_, first, second = checkpoints("run")
    assert 1 < first == second - 1 and "start 4," in log()
    assert "has not advanced in 3 starts in a row" in log() and "a longer --time" in log()
    assert not list(Path().glob(".bertforge-*"))


def test_faults_requeue_and_name_the_node_until_the_run_stops_advancing(cluster, endless_run):
    starts = [KILL_TASK, train_until("gpu_fault", 3), train_until("hang"), KILL_RANK, KILL_RANK]
    job = submit(cluster, TWO_RANKS, starts, [*endless_run, "checkpoint.every=2"])
    assert cluster.follow(job, most_starts=5) == "FAILED"
    assert [line for line in log().splitlines() if line.startswith("Fault: ")][1:] == [
        "Fault: rank 1 on n2 failed with CUDA error: uncorrectable ECC error encountered.",
        "Fault: rank 1 on n2 hung.",
        *["Fault: rank 1 on n2 was killed by SIGKILL."] * 2,
    ]
    assert "has not advanced in 3 starts in a row" in log() and "--exclude=NODE" in log()
    assert list(checkpoints("run")) == [2] and not list(Path().glob(".bertforge-*"))


def test_a_bug_ends_the_job(cluster, endless_run):
    job = submit(cluster, ONE_RANK, [train_until("bug")], endless_run)
    assert cluster.follow(job, most_starts=1) == "FAILED"
    assert "KeyError: 'a bug'" in log() and "Requeueing" not in log()


@pytest.mark.parametrize(("target", "end"), [("{}", "CANCELLED"), ("{}.0", "FAILED")], ids=["job", "step"])
def test_ranks_that_scancel_kills_are_no_fault(cluster, target, end):
    job = submit(cluster, TWO_RANKS, [IDLE])
    wait_until(lambda: log().count("ready") == 2)
    cluster.run("scancel", target.format(job))
    assert cluster.follow(job, most_starts=1) == end and "Requeueing" not in log()


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (dist.DistBackendError("NCCL error in: NCCLUtils.cpp:77, unhandled system error"), True),
        (dist.DistNetworkError("The server socket has failed to listen: EADDRINUSE"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`"), True),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed."), True),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error."), False),
        (torch.AcceleratorError("CUDA error: out of memory"), False),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
    ],
)
def test_which_exceptions_are_faults(error, fault):
    assert is_fault(error) == fault
