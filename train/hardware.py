"""What the devices of a job can do."""

import re
import resource
from pathlib import Path
from typing import Literal

import torch

from ..data.errors import UserError
from ..model.flash import supports_flash
from .ranks import Ranks
from .settings import Precision, Settings

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Three signs keep pip from being content with a build for CPUs.
INSTALL_CUDA_12 = "In the checkout, run: make setup CUDA=12   (elsewhere: pip install torch===2.10.0)"
OUT_OF_MEMORY_ADVICE = "Lower train.micro_batch, or set train.gradient_checkpointing to selective or full, and resume."

# Dense 16-bit tensor-core TFLOP/s from NVIDIA's data sheets. The first name that matches counts.
_PEAK_TFLOPS = {
    "V100S": 130,
    "V100-PCIE": 112,
    "V100": 125,
    "A100": 312,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
}


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def built_architectures() -> list[str]:
    """Such as sm_80. torch.cuda.get_arch_list() is empty where there is no GPU, as on a login node."""
    return (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []


def require_support(name: str, capability: tuple[int, int], architectures: list[str]) -> None:
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        # Binary code runs within its generation; PTX is compiled on the spot for any later one.
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return
    way_out = INSTALL_CUDA_12 if capability == (7, 0) else "Install a CUDA build of torch that has it."
    raise UserError(f"torch {torch.__version__} has no code for {name} (sm_{capability[0]}{capability[1]}). {way_out}")


def gpu_precisions(capability: tuple[int, int]) -> list[Precision]:
    """Native ones, best first. torch.cuda.is_bf16_supported() also counts emulation, as on V100."""
    if capability >= (8, 0):
        return ["bf16", "fp16", "fp32"]
    return ["fp16", "fp32"] if capability >= (7, 0) else ["fp32"]


def native_precisions(device: torch.device) -> list[Precision]:
    if device.type == "cuda":
        return gpu_precisions(torch.cuda.get_device_capability(device))
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return ["bf16", "fp32"] if flags & {"avx512_bf16", "amx_bf16", "bf16"} else ["fp32"]


def choose_precision(asked: Literal["auto", Precision], offers: list[list[Precision]]) -> Precision:
    """The best that every device offers, unless one is asked for."""
    shared = [precision for precision in offers[0] if all(precision in offer for offer in offers)]
    if asked == "auto":
        return shared[0]
    if asked not in shared:
        raise UserError(f"Not every GPU of this job has {asked}. Use train.precision=auto, which takes {shared[0]}.")
    return asked


def agree_on_precision(asked: Literal["auto", Precision], ranks: Ranks) -> Precision:
    if asked != "auto" and ranks.device.type == "cpu":
        return asked  # a CPU emulates any, which serves for rehearsals
    return choose_precision(asked, ranks.gather(native_precisions(ranks.device)))


def uses_flash(settings: Settings, precision: Precision, capability: tuple[int, int]) -> bool:
    return settings.train.flash_attention and supports_flash(capability, DTYPES[precision], settings.model.head_size)


def agree_on_flash(settings: Settings, precision: Precision, ranks: Ranks) -> bool:
    """Whether every device of the job can run FlashAttention, and is allowed to."""
    if ranks.device.type != "cuda":
        return False
    return uses_flash(settings, precision, min(ranks.gather(torch.cuda.get_device_capability(ranks.device))))


def peak_flops(name: str, precision: Precision) -> float | None:
    if precision == "fp32" or "MIG" in name:
        return None
    return next((tflops * 1e12 for model, tflops in _PEAK_TFLOPS.items() if re.search(rf"\b{model}\b", name)), None)


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
