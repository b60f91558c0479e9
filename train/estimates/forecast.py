"""Predict how long a run takes: its computation, plus the communication that does not overlap with it."""

import math
from typing import NamedTuple

from ...common.gpus import GPUS_IN_A_NODE, Precision
from ...model.heads import PretrainingModel
from ..engine.blocks import weight_blocks
from ..settings import Settings
from .footprint import bytes_per_value, weightless_model

ASSUMED_MFU = 0.45
STEP_OVERHEAD_SECONDS = 0.03  # the update, the latency of the collectives, and the wait for the gradient's norm
RECOMPUTATION = {"none": 1.0, "selective": 1.1, "full": 1.3}
BYTES_PER_GIGABIT = 0.8 * 1e9 / 8  # a network delivers 80% of its nominal bandwidth
# A node's bytes per second in each direction.
NETWORKS = {
    "25 Gb/s Ethernet": 25 * BYTES_PER_GIGABIT,
    "200 Gb/s InfiniBand": 200 * BYTES_PER_GIGABIT,
    "8 x 200 Gb/s InfiniBand": 8 * 200 * BYTES_PER_GIGABIT,
}
INTRA_NODE_BANDWIDTH = 100e9  # NVLink


class Cluster(NamedTuple):
    ranks: int
    bandwidth: float = math.inf  # bytes per second for each node, in each direction
    ranks_per_node: int = GPUS_IN_A_NODE

    def seconds_per_byte(self) -> float:
        """Estimate the cost of a reduce-scatter or an all-gather, which runs within nodes and between them in turn."""
        within, nodes = min(self.ranks, self.ranks_per_node), math.ceil(self.ranks / self.ranks_per_node)
        return (within - 1) / within / INTRA_NODE_BANDWIDTH + (nodes - 1) / nodes / self.bandwidth


def typical_clusters(ranks: int) -> dict[str, Cluster]:
    """Return a cluster of this size for each common kind of network."""
    if ranks <= GPUS_IN_A_NODE:
        return {"one node": Cluster(ranks)}
    return {name: Cluster(ranks, bandwidth) for name, bandwidth in NETWORKS.items()}


def exchange_wait(
    model: PretrainingModel, mask_rate: float, forward: float, backward: float, seconds_per_weight: float
) -> float:
    """Estimate a step's wait for communication, given the seconds of one micro-batch's forward and backward pass.

    The new weights arrive during the first forward pass, and the gradients are sent during the last backward pass.
    """
    sizes = [sum(weight.numel() for weight in block.weights) for block in weight_blocks(model)]
    # The first two blocks (norms and biases, embeddings) cost almost nothing. The tied decoder runs in the last block.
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
    model = weightless_model(settings.model, vocab_size)
    teacher = settings.teacher and weightless_model(settings.teacher, vocab_size)
    train, seconds, flops = settings.train, 0.0, peak_flops * ASSUMED_MFU
    recomputation = RECOMPUTATION[train.gradient_checkpointing]
    seconds_per_weight = bytes_per_value(precision) * cluster.seconds_per_byte()
    for phase in settings.schedules.phases:
        shard = math.ceil(phase.global_batch / cluster.ranks)  # all ranks wait for the one with the most rows
        mask_rate = settings.schedules.mask_rate((phase.steps.start + phase.steps.stop) // 2)
        row = phase.seq_len * model.training_flops(phase.seq_len, mask_rate) / flops
        micro = row * shard / math.ceil(shard / settings.schedules.micro_batch_at(phase.seq_len, micro_batch))
        wait = exchange_wait(model, mask_rate, micro / 3, micro * (recomputation - 1 / 3), seconds_per_weight)
        rows = settings.schedules.phase_rows(phase, train.steps) * shard / phase.global_batch
        if teacher:  # a forward pass is a third of a training pass
            seconds += rows * phase.seq_len * teacher.training_flops(phase.seq_len, mask_rate) / (3 * flops)
        seconds += rows * row * recomputation + len(phase.steps) * (wait + STEP_OVERHEAD_SECONDS)
    return seconds
