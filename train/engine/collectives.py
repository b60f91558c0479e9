"""Reduce-scatter and all-gather in two levels, so that each byte crosses between two nodes only once."""

from datetime import timedelta
from itertools import groupby

import torch
import torch.distributed as dist
from torch import Tensor

from ..runtime.ranks import Ranks


def ranks_per_node(hosts: tuple[str, ...]) -> int:
    """Return the node size if all nodes have equally many consecutive ranks. Otherwise, treat the job as one node."""
    sizes = {len(list(ranks)) for _, ranks in groupby(hosts)}
    return sizes.pop() if len(sizes) == 1 else len(hosts)


class Collectives:
    """These collectives use their own process groups, because they run concurrently with other communication."""

    def __init__(self, ranks: Ranks, dtype: torch.dtype, timeout: timedelta) -> None:
        self._dtype, self._per_node = dtype, ranks_per_node(ranks.hosts)
        self._nodes = ranks.size // self._per_node
        grid = torch.arange(ranks.size).view(self._nodes, self._per_node)
        self._levels: list[dist.ProcessGroup] = [  # within a node, then between nodes
            dist.new_subgroups_by_enumeration(members.tolist(), timeout)[0]
            for members in (grid, grid.T)
            if members.shape[1] > 1
        ]

    def reduce_scatter(self, whole: Tensor, shard: Tensor) -> None:
        """Average `whole` over all ranks, and write this rank's part of the mean to `shard`.

        Each level is an all-to-all whose receiver sums in fp32. NCCL's own reduce-scatter sends as many bytes but
        rounds to 16 bits at every hop, and gloo's sends twice as many.
        """
        by_receiver = whole.view(self._nodes, self._per_node, -1).transpose(0, 1)
        part = whole.new_empty(by_receiver.shape, dtype=self._dtype).copy_(by_receiver)
        for group in self._levels:
            sent = part.view(group.size(), -1)
            received = torch.empty_like(sent)
            if sent.is_cpu:
                _gloo_all_to_all(received, sent, group)
            else:
                dist.all_to_all_single(received, sent, group=group)
            if group is self._levels[-1]:
                torch.mean(received, dim=0, dtype=shard.dtype, out=shard)
            else:
                part = received.mean(dim=0)

    def all_gather(self, whole: Tensor) -> None:
        """Fill in the other ranks' shards of `whole`, in place. This rank's own shard must be up to date."""
        part = whole.view(self._nodes * self._per_node, -1)[dist.get_rank()]
        for group in reversed(self._levels):
            gathered = part.new_empty(group.size(), len(part))
            if part.is_cpu:
                _gloo_all_to_all(gathered, part.expand_as(gathered), group)
            else:
                dist.all_gather_into_tensor(gathered.view(-1), part, group=group)
            part = gathered.view(-1)
        whole.view(self._nodes, self._per_node, -1).copy_(part.view(self._per_node, self._nodes, -1).transpose(0, 1))


def _gloo_all_to_all(received: Tensor, sent: Tensor, group: dist.ProcessGroup) -> None:
    """Send sent[peer] to each peer and fill received[peer], posting the receives first.

    Gloo's own collectives send first. A rank's "ready to receive" message then queues behind its own data, so the two
    directions of a link take turns instead of running at once.
    """
    own = group.rank()
    peers = [peer for peer in range(group.size()) if peer != own]
    transfers = [group.recv([received[peer]], peer, 0) for peer in peers]
    transfers += [group.send([sent[peer]], peer, 0) for peer in peers]
    received[own] = sent[own]
    for transfer in transfers:
        transfer.wait()
