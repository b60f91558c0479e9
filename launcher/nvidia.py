"""Explain why torch cannot use the NVIDIA GPU of this machine, with the command that fixes it."""

import os
import re
import subprocess
from pathlib import Path

import torch

from ..train.hardware import INSTALL_CUDA_12

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_DEVICE_FILES = Path("/dev")


def why_torch_finds_no_gpu() -> str | None:
    """None if there is really no GPU here, or none that this job may open."""
    driver = _driver_version()
    opens_one = any(os.access(device, os.R_OK) for device in _DEVICE_FILES.glob("nvidia[0-9]*"))
    if not (driver or opens_one):
        return None
    problem = f"There is an NVIDIA GPU here, but torch {torch.__version__} cannot use it"
    if driver and driver < _OLDEST_DRIVER[12]:
        return f"{problem}: driver {driver} is too old for any supported torch. Install {_OLDEST_DRIVER[12]} or newer."
    if not torch.version.cuda:
        return f"{problem}: it is a build for CPUs. {INSTALL_CUDA_12}"
    cuda = int(torch.version.cuda.partition(".")[0])
    if driver and driver < _OLDEST_DRIVER.get(cuda, 0):
        return f"{problem}: CUDA {cuda} needs driver {_OLDEST_DRIVER[cuda]}, and this is {driver}. {INSTALL_CUDA_12}"
    return f"{problem}. Run nvidia-smi, which says whether the driver works, and check CUDA_VISIBLE_DEVICES."


def _driver_version() -> int | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(\d+)\.", listed)
    return int(found[1]) if found else None
