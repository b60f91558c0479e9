"""Explain why torch cannot use an NVIDIA GPU, with the command that fixes it."""

import os
import re
import subprocess
from pathlib import Path

import torch

from .errors import UserError

# With `===`, pip does not accept an installed CPU-only build as a match.
INSTALL_CUDA_12 = "In the checkout, run: make setup CUDA=12   (elsewhere: pip install torch===2.10.0)"
_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_DEVICE_FILES = Path("/dev")


def why_torch_finds_no_gpu() -> str | None:
    """Explain why torch sees no GPU. Return None if the machine has none, or none that this job may open."""
    driver = _driver_version()
    can_open_gpu = any(os.access(device, os.R_OK) for device in _DEVICE_FILES.glob("nvidia[0-9]*"))
    if not (driver or can_open_gpu):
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


def built_architectures() -> list[str]:
    """List torch's compiled architectures, such as sm_80. Unlike torch.cuda.get_arch_list(), this needs no GPU."""
    return (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []


def require_support(name: str, capability: tuple[int, int], architectures: list[str]) -> None:
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        # Binary code runs within its own GPU generation; PTX is compiled just in time for any later one.
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return
    fix = INSTALL_CUDA_12 if capability == (7, 0) else "Install a CUDA build of torch that supports this GPU."
    raise UserError(f"torch {torch.__version__} has no code for {name} (sm_{capability[0]}{capability[1]}). {fix}")


def _driver_version() -> int | None:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(\d+)\.", listed)
    return int(found[1]) if found else None
