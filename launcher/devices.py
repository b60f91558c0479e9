"""Give each rank its device, and refuse a job that would leave GPUs idle."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path

import torch

from ..data.errors import UserError
from ..train.hardware import built_architectures, device_name, require_support
from . import srun
from .notices import warn

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NVIDIA_DRIVER = Path("/dev/nvidiactl")


@cache
def gpu_count() -> int:
    if os.environ.get("DS_ACCELERATOR") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and _NVIDIA_DRIVER.exists():
        problem = (
            f"There is an NVIDIA driver here, but torch {torch.__version__} finds no GPU. Check nvidia-smi, and that "
            "this torch is a CUDA build for that driver (for V100: make setup GPU=v100)."
        )
        if os.environ.get("SLURM_GPUS_ON_NODE"):  # nobody is watching, and the GPUs are being paid for
            raise UserError(f"{problem} DS_ACCELERATOR=cpu trains on the CPU.")
        warn(f"{problem} Using the CPU.")
    return count


def claim_device(local_rank: int, gpus: int) -> torch.device:
    if not gpus:
        return torch.device("cpu")
    if local_rank >= gpus:
        raise UserError(
            f"This node has more ranks than the {gpus} GPUs that each can see. Start one for each GPU; "
            "under Slurm, give --ntasks-per-node and --gres=gpu:N the same number, and no --gpus-per-task."
        )
    device = torch.device("cuda", local_rank)
    require_support(device_name(device), torch.cuda.get_device_capability(device), built_architectures())
    torch.cuda.set_device(device)
    # cuDNN's kernel, the default on H100, can give NaN gradients under a mask of 64, 192, ... keys (pytorch#196678).
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and a CPU run would fault it in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def require_no_idle_gpus(local_ranks: int, gpus: int) -> None:
    if srun.is_task() and local_ranks < gpus:
        raise UserError(
            f"This node has {gpus} GPUs for the job but runs {local_ranks} of its ranks, so some would idle. "
            f"Submit with --ntasks-per-node={gpus}, or with --gres=gpu:{local_ranks}."
        )
