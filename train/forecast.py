"""Predict how long a run takes: arithmetic, then one exchange a step, with no overlap between them."""

import math

import torch

from ..model.heads import PretrainingModel
from .footprint import width
from .schedule import mask_rate, phase_rows
from .settings import Precision, Settings

GPUS_IN_A_NODE = 8
ASSUMED_MFU = 0.45
STEP_OVERHEAD_SECONDS = 0.03  # ZeRO's bookkeeping, and the wait for its checks
RECOMPUTATION = {"none": 1.0, "selective": 1.1, "full": 1.3}
# Bytes a second in each direction: 80% of one network link for each node, or NVLink within one.
NETWORKS = {"25 Gb/s Ethernet": 0.8 * 25e9 / 8, "200 Gb/s InfiniBand": 0.8 * 200e9 / 8}
WITHIN_A_NODE = 100e9


def bytes_sent(parameters: int, precision: Precision, ranks: int) -> float:
    """By each rank in a step, around a ring: the gradients twice, to sum and share them, and the new weights once."""
    return 3 * (ranks - 1) / ranks * parameters * width(precision)


def run_seconds(
    settings: Settings, vocab_size: int, precision: Precision, ranks: int, peak_flops: float, bandwidth: float
) -> float:
    with torch.device("meta"):
        model = PretrainingModel(settings.model, vocab_size)
    train, flops = settings.train, 0.0
    for phase in settings.phases():
        # All wait for the rank with the most rows.
        rows = phase_rows(settings, phase, train.steps) * math.ceil(phase.global_batch / ranks) / phase.global_batch
        rate = mask_rate(settings, (phase.steps.start + phase.steps.stop) // 2)
        flops += rows * phase.seq_len * model.training_flops(phase.seq_len, rate)
    arithmetic = flops * RECOMPUTATION[train.gradient_checkpointing] / (peak_flops * ASSUMED_MFU)
    exchange = bytes_sent(model.count_parameters(), precision, ranks) / bandwidth
    return arithmetic + train.steps * (exchange + STEP_OVERHEAD_SECONDS)


def links(ranks: int) -> dict[str, float]:
    """The bandwidths that so many ranks may be joined by."""
    return NETWORKS if ranks > GPUS_IN_A_NODE else {"one node": WITHIN_A_NODE}
