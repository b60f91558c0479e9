"""Choose the CPU or a GPU, and query its precisions and memory use."""

import ctypes
import os
import platform
import resource
from functools import cache
from pathlib import Path

import torch

from .console import warn
from .errors import UserError
from .gpus import Gpu, Precision, gpu_precisions
from .nvidia import built_architectures, require_support, why_torch_finds_no_gpu

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
USE_THE_CPU = "To use the CPU instead, set DS_ACCELERATOR=cpu."


@cache
def gpu_count() -> int:
    """Count the GPUs. One that torch cannot use is an error, so that a long run never falls back to the CPU unseen."""
    if os.environ.get("DS_ACCELERATOR") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and (problem := why_torch_finds_no_gpu()):
        raise UserError(f"{problem}\n{USE_THE_CPU}")
    return count


def fall_back_to_cpu() -> None:
    """Fall back to the CPU with a warning. Only the demo does this, because it is small enough for a CPU."""
    try:
        for index in range(gpu_count()):
            _require_kernels_for(torch.device("cuda", index))
    except UserError as error:
        if os.environ.get("RANK", "0") == "0":
            warn(
                f"{str(error).removesuffix(USE_THE_CPU)}The demo continues with the CPU, but other commands will stop."
            )
        os.environ["DS_ACCELERATOR"] = "cpu"
        gpu_count.cache_clear()


def _require_kernels_for(device: torch.device) -> None:
    try:
        require_support(device_name(device), torch.cuda.get_device_capability(device), built_architectures())
    except UserError as error:
        raise UserError(f"{error}\n{USE_THE_CPU}") from error


def claim_device(local_rank: int, gpus: int) -> torch.device:
    if not gpus:
        return torch.device("cpu")
    if local_rank >= gpus:
        raise UserError(
            f"This node has more ranks than the {gpus} GPUs that each rank can see. Start one rank per GPU; "
            "under Slurm, give --ntasks-per-node and --gres=gpu:N the same number, and no --gpus-per-task."
        )
    device = torch.device("cuda", local_rank)
    _require_kernels_for(device)
    torch.cuda.set_device(device)
    # cuDNN's kernel, the default on H100, can give NaN gradients under a mask of 64, 192, ... keys (pytorch#196678).
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, which makes a CPU run page-fault on them at every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def best_device() -> torch.device:
    """Claim the first GPU, or the CPU if there is none, for work that uses a single device."""
    return claim_device(0, gpu_count())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def describe_gpu(device: torch.device) -> Gpu | None:
    if device.type != "cuda":
        return None
    properties = torch.cuda.get_device_properties(device)
    return Gpu(properties.name, (properties.major, properties.minor), properties.total_memory)


def native_precisions(device: torch.device) -> list[Precision]:
    if device.type == "cuda":
        return gpu_precisions(torch.cuda.get_device_capability(device))
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return ["bf16", "fp32"] if flags & {"avx512_bf16", "amx_bf16", "bf16"} else ["fp32"]


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
