"""Tell faults of the cluster, which a restart may cure, from errors that would only happen again."""

import re

import torch
import torch.distributed as dist

from ...common.errors import UserError

# Many of these reach Python as a plain RuntimeError, so only their text identifies them.
_LOST_CONTACT = re.compile("(closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError")
_FAULT = re.compile(
    r"CUDA (driver )?error|Triton Error \[CUDA\]|CUBLAS_STATUS_|CUDNN_STATUS_|NCCL|gloo/transport|Gloo connect"
    "|DataLoader worker .* is killed by signal: Killed"
)
_CAUSED_BY_THE_PROGRAM = re.compile("out of memory|ALLOC_FAILED|device-side assert|ncclInvalid(Usage|Argument)")


class NodeFault(UserError):
    """A fault of the hardware that bertforge itself has found. The message names the node."""


def is_lost_contact(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and bool(_LOST_CONTACT.search(str(error)))


def is_fault(error: Exception) -> bool:
    """Return whether a GPU, the network or the node caused an exception from torch."""
    if not isinstance(error, RuntimeError) or _CAUSED_BY_THE_PROGRAM.search(str(error)):
        return False
    return isinstance(error, torch.AcceleratorError | dist.DistError) or bool(_FAULT.search(str(error)))
