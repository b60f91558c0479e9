"""Detect cluster problems: ranks whose weights differ, stragglers (consistently slow ranks), and a slow network."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .faults import NodeFault
from .ranks import Ranks

STRAGGLER_WINDOW = 50  # steps
_SLOWDOWN, _SLOW_STEP_FRACTION = 1.2, 0.9  # a straggler takes 1.2 times the median time in 90% of the steps
_ALL_REDUCE_BYTES, _ALL_REDUCE_ROUNDS = 64 * 2**20, 3
_INFINIBAND = Path("/sys/class/infiniband")
_MAX_RANKS_NAMED = 4


def require_same_weights(weights: list[Tensor], master_shards: list[Tensor], ranks: Ranks) -> None:
    """Check that each rank's copy of the weights equals the rounded master weights, which are sharded."""
    own_shards = _checksum([shard.detach().to(weights[0].dtype) for shard in master_shards])
    copies, shards = zip(*ranks.gather((_checksum(weights), own_shards)), strict=True)
    wrong = [rank for rank, copy in enumerate(copies) if (copy - sum(shards)) % 2**32]
    if wrong:
        holders = "all ranks" if len(wrong) == ranks.size else _name_ranks(wrong, ranks)
        raise NodeFault(
            f"The weights of {holders} differ from the optimizer's, so this step was not saved. That points to faulty "
            "memory or a faulty network. The same command resumes from the last checkpoint, and "
            "`sbatch --exclude=NODE` avoids a node."
        )


def _checksum(tensors: list[Tensor]) -> int:
    """Sum all 32-bit words, with wrap-around. ZeRO's shards always consist of whole words."""
    return sum(torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors]).tolist())


class Work(NamedTuple):
    """What one rank did in one step."""

    rows: int
    seconds: float  # loading and computing, without its waits for other ranks


def find_stragglers(work: list[list[Work]], ranks: Ranks) -> str | None:
    """Name the ranks or nodes that were clearly slower than the rest in nearly every step of work[rank][step]."""
    slow_steps = [0] * ranks.size
    for step in zip(*work, strict=True):
        median, fewest_rows = statistics.median_low(done.seconds for done in step), min(done.rows for done in step)
        for rank, done in enumerate(step):
            slow_steps[rank] += done.seconds > _SLOWDOWN * median * done.rows / fewest_rows
    slow = [rank for rank, count in enumerate(slow_steps) if count >= _SLOW_STEP_FRACTION * len(work[0])]
    if not slow:
        return None
    hosts = sorted({ranks.hosts[rank] for rank in slow})
    whole_nodes = len(slow) == sum(map(ranks.hosts.count, hosts))
    return f"node {', '.join(hosts)}" if whole_nodes else _name_ranks(slow, ranks)


def _name_ranks(some: list[int], ranks: Ranks) -> str:
    more = f" and {len(some) - _MAX_RANKS_NAMED} more" if len(some) > _MAX_RANKS_NAMED else ""
    return ", ".join(map(ranks.name, some[:_MAX_RANKS_NAMED])) + more


class Network(NamedTuple):
    bandwidth: float  # bytes per second for each node, in each direction: NCCL's "bus bandwidth"
    report: str


def measure_network(ranks: Ranks) -> Network:
    payload = torch.zeros(_ALL_REDUCE_BYTES // 4, device=ranks.device)
    seconds, sent_before = [], _bytes_sent_by_the_kernel()
    for _ in range(_ALL_REDUCE_ROUNDS):
        ranks.sum(0)
        start = time.perf_counter()
        dist.all_reduce(payload)
        payload[0].item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    bandwidth = 2 * (ranks.size - 1) / ranks.size * _ALL_REDUCE_BYTES / min(seconds)
    report = f"all-reduce over {ranks.nodes} nodes and {ranks.size} ranks: {bandwidth / 1e9:.2f} GB/s"
    # Native InfiniBand bypasses the Linux kernel, so any bytes that the kernel counted went over TCP.
    on_tcp = _bytes_sent_by_the_kernel() - sent_before > _ALL_REDUCE_BYTES
    if any(ranks.gather(on_tcp)) and all(ranks.gather(_has_infiniband())):
        report += (
            f"\n{'NCCL' if ranks.device.type == 'cuda' else 'Gloo'} is using TCP although the nodes have InfiniBand. "
            "Check that libibverbs is installed there and that NCCL_IB_DISABLE is not set; NCCL_DEBUG=INFO says more."
        )
    return Network(bandwidth, report)


def _bytes_sent_by_the_kernel() -> int:
    interfaces = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    return sum(int(counters.split()[8]) for name, _, counters in interfaces if name.strip() != "lo")


def _has_infiniband() -> bool:
    return any(
        "ACTIVE" in (port / "state").read_text() and "InfiniBand" in (port / "link_layer").read_text()
        for port in _INFINIBAND.glob("*/ports/*")
    )
