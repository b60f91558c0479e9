"""Each way to start a run, stopped by a real signal and resumed."""

import os
import signal
import subprocess

import pytest
from support import BIN, ROOT, checkpoints, logged_steps, metrics, small_overrides, wait_until

RUN = ROOT / "launcher/run.py"
ENVIRONMENT = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize(
    ("launcher", "number", "whole_group"),
    [
        ("bertforge pretrain --ranks=2", signal.SIGUSR1, False),
        ("deepspeed --num_gpus=2 --master_port={port} {run}", signal.SIGINT, True),  # like Ctrl-C
        ("torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} {run}", signal.SIGTERM, False),
    ],
    ids=["bertforge", "deepspeed", "torchrun"],
)
def test_a_signal_saves_and_stops(tmp_path, corpus, free_port, launcher, number, whole_group):
    program, *options = launcher.format(port=free_port, run=RUN).split()
    overrides = small_overrides(corpus, tmp_path, "train.steps=100000 data.workers=1")
    with subprocess.Popen(
        [BIN / program, *options, "tiny", *overrides],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            wait_until(lambda: logged_steps(tmp_path) >= 3 or job.poll() is not None)
        finally:
            (os.killpg if whole_group else os.kill)(job.pid, number)
        output = job.communicate(timeout=120)[0]
    last = max(metrics(tmp_path))
    assert f"Stopped after step {last}" in output and "2 x CPU" in output and "Error:" not in output
    assert list(checkpoints(tmp_path)) == [last] and not checkpoints(tmp_path)[last].damage()


def test_deepspeed_with_a_hostfile(tmp_path, corpus, reference, free_port):
    (tmp_path / "hosts").write_text("127.0.0.1 slots=1\n127.0.0.2 slots=1\n")
    launcher = [BIN / "deepspeed", f"--hostfile={tmp_path / 'hosts'}", "--no_ssh", "--master_addr=127.0.0.1"]
    arguments = [f"--master_port={free_port}", RUN, "tiny", *small_overrides(corpus, tmp_path / "run")]
    nodes = [subprocess.Popen([*launcher, f"--node_rank={node}", *arguments], env=ENVIRONMENT) for node in (0, 1)]
    assert [node.wait(timeout=180) for node in nodes] == [0, 0]
    assert checkpoints(tmp_path / "run")[12].record().ranks == 2
    assert metrics(tmp_path / "run") == pytest.approx(metrics(reference), abs=1e-4)
