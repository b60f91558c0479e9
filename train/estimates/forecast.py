"""Predict how long a run takes: its arithmetic, and the part of the exchange that the arithmetic does not hide."""

import math
from typing import NamedTuple

import torch

from ...common.gpus import Precision
from ...model.heads import PretrainingModel
from ..engine.blocks import weight_blocks
from ..settings import Settings
from .footprint import width

GPUS_IN_A_NODE = 8
ASSUMED_MFU = 0.45
STEP_OVERHEAD_SECONDS = 0.03  # the update, the latency of the collectives, and the wait for the gradient's norm
RECOMPUTATION = {"none": 1.0, "selective": 1.1, "full": 1.3}
# Bytes a second in each direction: 80% of a node's network links, or NVLink within a node.
NETWORKS = {
    "25 Gb/s Ethernet": 0.8 * 25e9 / 8,
    "200 Gb/s InfiniBand": 0.8 * 200e9 / 8,
    "8 x 200 Gb/s InfiniBand": 8 * 0.8 * 200e9 / 8,
}
WITHIN_A_NODE = 100e9


class Cluster(NamedTuple):
    ranks: int
    bandwidth: float = math.inf  # bytes a second into each node, and out of it
    ranks_per_node: int = GPUS_IN_A_NODE

    def seconds_per_byte(self) -> float:
        """Of a reduce-scatter or an all-gather, whose two levels come one after the other."""
        within, nodes = min(self.ranks, self.ranks_per_node), math.ceil(self.ranks / self.ranks_per_node)
        return (within - 1) / within / WITHIN_A_NODE + (nodes - 1) / nodes / self.bandwidth


def typical_clusters(ranks: int) -> dict[str, Cluster]:
    """The ways in which so many ranks may be joined."""
    if ranks <= GPUS_IN_A_NODE:
        return {"one node": Cluster(ranks)}
    return {name: Cluster(ranks, bandwidth) for name, bandwidth in NETWORKS.items()}


def exchange_wait(
    model: PretrainingModel, mask_rate: float, forward: float, backward: float, seconds_per_weight: float
) -> float:
    """A step's seconds of waiting, given those of one micro-batch's passes.

    The blocks of new weights arrive during the first forward pass, and the gradients leave during the last backward.
    """
    sizes = [sum(weight.numel() for weight in block.weights) for block in weight_blocks(model)]
    # The vectors and the embeddings cost next to no arithmetic, until the last block predicts with the embeddings.
    work = [0, 0, *sizes[2:-1], sizes[-1] + mask_rate * model.encoder.embeddings.tokens.weight.numel()]
    blocks = [(size * seconds_per_weight, part / sum(work)) for size, part in zip(sizes, work, strict=True)]
    arrived = forward_done = backward_done = sent = 0.0
    for transfer, fraction in blocks:
        arrived += transfer
        forward_done = max(forward_done, arrived) + fraction * forward
    for transfer, fraction in reversed(blocks):
        backward_done += fraction * backward
        sent = max(sent, backward_done) + transfer
    return forward_done - forward + sent - backward


def run_seconds(
    settings: Settings, vocab_size: int, precision: Precision, cluster: Cluster, peak_flops: float, micro_batch: int
) -> float:
    with torch.device("meta"):
        model = PretrainingModel(settings.model, vocab_size)
    train, seconds = settings.train, 0.0
    recomputation = RECOMPUTATION[train.gradient_checkpointing]
    seconds_per_weight = width(precision) * cluster.seconds_per_byte()
    for phase in settings.schedules.phases:
        share = math.ceil(phase.global_batch / cluster.ranks)  # all wait for the rank with the most rows
        rate = settings.schedules.mask_rate((phase.steps.start + phase.steps.stop) // 2)
        row = phase.seq_len * model.training_flops(phase.seq_len, rate) / (peak_flops * ASSUMED_MFU)
        micro = row * share / math.ceil(share / settings.schedules.micro_batch_at(phase.seq_len, micro_batch))
        wait = exchange_wait(model, rate, micro / 3, micro * (recomputation - 1 / 3), seconds_per_weight)
        rows = settings.schedules.phase_rows(phase, train.steps) * share / phase.global_batch
        seconds += rows * row * recomputation + len(phase.steps) * (wait + STEP_OVERHEAD_SECONDS)
    return seconds
