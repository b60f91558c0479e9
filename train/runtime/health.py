"""Signs of a sick cluster: ranks whose weights differ, a rank that holds the others up, and a slow network."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ...common.errors import UserError
from .ranks import Ranks

STRAGGLER_WINDOW = 50  # steps
_SLOWER, _ALWAYS = 1.2, 0.9  # a straggler takes so many times the usual time, in this fraction of the steps
_ALL_REDUCE_BYTES, _ALL_REDUCE_ROUNDS = 64 * 2**20, 3
_INFINIBAND = Path("/sys/class/infiniband")
_RANKS_NAMED = 4


def require_same_weights(weights: list[Tensor], master_shards: list[Tensor], ranks: Ranks) -> None:
    """Each rank's copy of the weights must be the rounded master weights, which are shared out among all ranks."""
    own_shards = _checksum([shard.detach().to(weights[0].dtype) for shard in master_shards])
    copies, shards = zip(*ranks.gather((_checksum(weights), own_shards)), strict=True)
    wrong = [rank for rank, copy in enumerate(copies) if (copy - sum(shards)) % 2**32]
    if wrong:
        holders = "all ranks" if len(wrong) == ranks.size else _named(wrong, ranks)
        raise UserError(
            f"The weights of {holders} differ from the optimizer's, so this step was not saved. That points to faulty "
            "memory or a faulty network. The same command resumes from the last checkpoint, and "
            "`sbatch --exclude=NODE` avoids a node."
        )


def _checksum(tensors: list[Tensor]) -> int:
    """The sum of all 32-bit words, which may wrap around. ZeRO's shards are whole words."""
    return sum(torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors]).tolist())


class Work(NamedTuple):
    """What one rank did in one step."""

    rows: int
    seconds: float  # loading and computing, without its waits for other ranks


def find_stragglers(work: list[list[Work]], ranks: Ranks) -> str | None:
    """Names the ranks or nodes that were clearly slower than the rest in nearly every step of work[rank][step]."""
    slow_steps = [0] * ranks.size
    for step in zip(*work, strict=True):
        usual, fewest_rows = statistics.median_low(done.seconds for done in step), min(done.rows for done in step)
        for rank, done in enumerate(step):
            slow_steps[rank] += done.seconds > _SLOWER * usual * done.rows / fewest_rows
    slow = [rank for rank, count in enumerate(slow_steps) if count >= _ALWAYS * len(work[0])]
    if not slow:
        return None
    hosts = sorted({ranks.hosts[rank] for rank in slow})
    whole_nodes = len(slow) == sum(map(ranks.hosts.count, hosts))
    return f"node {', '.join(hosts)}" if whole_nodes else _named(slow, ranks)


def _named(some: list[int], ranks: Ranks) -> str:
    more = f" and {len(some) - _RANKS_NAMED} more" if len(some) > _RANKS_NAMED else ""
    return ", ".join(map(ranks.name, some[:_RANKS_NAMED])) + more


class Network(NamedTuple):
    bandwidth: float  # bytes a second into each node, and out of it: NCCL's "bus bandwidth"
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
    # InfiniBand's own transport passes the kernel by. Whatever the kernel counted went over TCP.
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
