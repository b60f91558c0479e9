"""Choosing a build of torch, and stopping where the build cannot use the GPU. A script stands in for nvidia-smi."""

import os
import re
import shutil
import subprocess
import tomllib

import pytest
import torch
from support import ROOT

from bertforge.common import devices
from bertforge.common.errors import UserError


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def listing(*lines):
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
        (tmp_path / "nvidia-smi").chmod(0o755)

    listing()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return listing


@pytest.fixture
def make_setup(tmp_path):
    """Return a function that prints what `make setup` would run in a separate checkout."""
    for name in ("Makefile", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)

    def run(*arguments):
        environment = {"PATH": os.environ["PATH"], "CUDA": "/opt/a-module-sets-this"}
        command = ["make", "--dry-run", "--always-make", "setup", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result.stdout + result.stderr

    return run


def torch_of(commands):
    return re.search(r"/torch==([\d.]+)/", commands)[1]


@pytest.mark.parametrize(
    ("gpus", "arguments", "version"),
    [
        (["580.65.06, 8.0"], [], "2.13.0"),
        (["535.104.05, 8.0"], [], "2.10.0"),
        (["580.65.06, 8.0", "580.65.06, 7.0"], [], "2.10.0"),
        (["No devices were found"], [], "2.13.0"),
        ([], ["CUDA=12"], "2.10.0"),
        ([], ["CUDA=12.4"], "2.10.0"),
        ([], ["GPU=V100"], "2.10.0"),
        (["535.104.05, 7.0"], ["CUDA=13"], "2.13.0"),
    ],
)
def test_the_build_follows_the_driver_and_the_gpu(nvidia_smi, make_setup, gpus, arguments, version):
    nvidia_smi(*gpus)
    assert torch_of(make_setup(*arguments)) == version


@pytest.mark.parametrize("marker", ["installed-cuda12", "installed-v100"])
def test_the_choice_is_kept_until_another_is_made(nvidia_smi, make_setup, tmp_path, marker):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / marker).touch()
    assert torch_of(make_setup()) == "2.10.0" and "uninstall" not in make_setup()
    assert torch_of(make_setup("GPU=a100")) == "2.13.0" and "uninstall" in make_setup("CUDA=13")
    assert "must be 12 or 13" in make_setup("CUDA=11.8")


def test_pyproject_admits_the_versions_between_the_two_tested_ones(nvidia_smi, make_setup):
    oldest, newest = (torch_of(make_setup(f"CUDA={cuda}")) for cuda in (12, 13))
    admitted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"torch>={oldest},<={newest}" in admitted


@pytest.fixture
def unusable_gpu(nvidia_smi, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    nvidia_smi("535.104.05")
    devices.gpu_count.cache_clear()
    yield
    devices.gpu_count.cache_clear()


@pytest.mark.parametrize(
    ("driver", "cuda", "message"),
    [
        ("535.104.05", "13.0", "needs driver 580, and this is 535. In the checkout, run: make setup CUDA=12"),
        ("470.57.02", "12.8", "Install 525 or newer"),
        ("580.65.06", None, "a build for CPUs"),
        ("580.65.06", "13.0", "Run nvidia-smi"),
    ],
)
def test_an_unusable_gpu_stops_training_and_the_use_of_a_model(
    unusable_gpu, nvidia_smi, monkeypatch, driver, cuda, message
):
    nvidia_smi(driver)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for choose in (devices.gpu_count, devices.best_device):
        with pytest.raises(UserError, match=f"(?s){message}.*DS_ACCELERATOR=cpu"):
            choose()


def test_only_the_demo_falls_back_to_the_cpu_and_says_so(unusable_gpu, cli, corpus, tmp_path, monkeypatch):
    from bertforge.launcher.commands import pretrain
    from bertforge.train.runtime import launch

    monkeypatch.setattr(pretrain, "watch_signals", lambda: None)  # the handlers would stay in this test process
    status, output = cli("pretrain", "tiny", f"data.corpus={corpus.path}", f"run.dir={tmp_path / 'run'}")
    assert status == 1 and "make setup CUDA=12" in output and not (tmp_path / "run").exists()
    monkeypatch.setattr(launch, "launch", lambda *_: print(f"{devices.gpu_count()} GPUs"))
    status, output = cli("demo")
    assert status == 0 and "0 GPUs" in output and "CUDA=12" in output and "The demo continues with the CPU" in output
