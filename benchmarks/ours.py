"""Run bertforge through its own command, for the benchmarks."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from bertforge.common.devices import native_precisions
from bertforge.recipes.loader import load_settings
from bertforge.train.settings import Settings

Line = dict[str, float]


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve(recipe: str, overrides: list[str]) -> tuple[Settings, list[str]]:
    """The settings with the precision chosen, so that a peer can take it too, and the arguments that give them."""
    if load_settings(recipe, overrides).train.precision == "auto":
        overrides = [*overrides, f"train.precision={native_precisions(device())[0]}"]
    return load_settings(recipe, overrides), [recipe, *overrides]


def pretrain(arguments: list[str], until: Callable[[Line], bool]) -> list[Line]:
    """The lines of metrics.jsonl, up to the first that is enough or to the run's end."""
    with tempfile.TemporaryDirectory() as run:
        metrics = Path(run, "metrics.jsonl")
        command = [sys.executable, "-m", "bertforge.launcher.run", "--ranks=1", *arguments]
        with subprocess.Popen([*command, f"run.dir={run}", "log.every=1"], stdout=subprocess.DEVNULL) as job:
            while True:
                status = job.poll()
                written = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
                lines = [json.loads(line) for line in written]
                for count, line in enumerate(lines, 1):
                    if until(line):
                        job.kill()
                        return lines[:count]
                if status:
                    raise subprocess.CalledProcessError(status, command)
                if status == 0:
                    return lines
                time.sleep(0.5)
