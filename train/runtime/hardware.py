"""Choose the precision and the attention kernel that every device of a job supports."""

from typing import Literal

import torch

from ...common.devices import native_precisions
from ...common.gpus import Precision, choose_precision
from ...model.flash import supports_flash
from .ranks import Ranks

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
OUT_OF_MEMORY_ADVICE = "Lower train.micro_batch, or set train.gradient_checkpointing to selective or full, and resume."


def agree_on_precision(asked: Literal["auto", Precision], ranks: Ranks) -> Precision:
    if asked != "auto" and ranks.device.type == "cpu":
        return asked  # a CPU can emulate any precision, which is useful for trial runs
    return choose_precision(asked, ranks.gather(native_precisions(ranks.device)))


def agree_on_flash(head_size: int, precision: Precision, ranks: Ranks) -> bool:
    """Return whether every device of the job can run FlashAttention."""
    if ranks.device.type != "cuda":
        return False
    oldest = min(ranks.gather(torch.cuda.get_device_capability(ranks.device)))
    return supports_flash(oldest, DTYPES[precision], head_size)
