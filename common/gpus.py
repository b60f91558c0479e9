"""Specifications of GPU models. This module does not import torch."""

import re
from typing import Literal, NamedTuple

from .errors import UserError

Precision = Literal["bf16", "fp16", "fp32"]
GPUS_IN_A_NODE = 8
NETWORK_GIGABITS = 200  # for each node, unless the user knows better


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory: int


# From NVIDIA's data sheets: the compute capability, the dense 16-bit TFLOP/s, and the memory sizes in GiB that
# `doctor --gpu` offers. A device matches the first entry that occurs in its name.
_MODELS: dict[str, tuple[tuple[int, int], int, list[int]]] = {
    "V100S": ((7, 0), 130, []),
    "V100-PCIE": ((7, 0), 112, []),
    "V100": ((7, 0), 125, [16, 32]),
    "A100": ((8, 0), 312, [40, 80]),
    "H100 PCIe": ((9, 0), 756, []),
    "H100 NVL": ((9, 0), 835, []),
    "H200 NVL": ((9, 0), 835, []),
    "H100": ((9, 0), 989, [80]),
    "H200": ((9, 0), 989, []),
}
# A name without a size, such as a100, is the model's smallest version.
GPUS = {
    name.lower() + ("" if size == sizes[0] else f"-{size}gb"): Gpu(name, capability, size * 2**30)
    for name, (capability, _, sizes) in _MODELS.items()
    for size in sizes
}


def peak_flops(name: str, precision: Precision) -> float | None:
    if precision == "fp32" or "MIG" in name:
        return None
    return next((tflops * 1e12 for model, (_, tflops, _) in _MODELS.items() if re.search(rf"\b{model}\b", name)), None)


def gpu_precisions(capability: tuple[int, int]) -> list[Precision]:
    """List the native precisions, best first. torch.cuda.is_bf16_supported() also counts emulation, as on V100."""
    if capability >= (8, 0):
        return ["bf16", "fp16", "fp32"]
    return ["fp16", "fp32"] if capability >= (7, 0) else ["fp32"]


def choose_precision(wanted: Literal["auto", Precision], supported: list[list[Precision]]) -> Precision:
    """Return the requested precision, or for "auto" the best one that every device supports."""
    shared = [precision for precision in supported[0] if all(precision in device for device in supported)]
    if wanted == "auto":
        return shared[0]
    if wanted not in shared:
        raise UserError(f"Not every GPU of this job has {wanted}. Use train.precision=auto, which takes {shared[0]}.")
    return wanted
