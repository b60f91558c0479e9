"""Reduce-scatter and all-gather in two levels, so that each byte crosses between two nodes only once."""

from datetime import timedelta
from itertools import groupby

import torch
import torch.distributed as dist
from torch import Tensor

from ..runtime.ranks import Ranks


def ranks_per_node(hosts: tuple[str, ...]) -> int:
    """Two levels need nodes with equally many, consecutive ranks. Any other job counts as one large node."""
    sizes = {len(list(ranks)) for _, ranks in groupby(hosts)}
    return sizes.pop() if len(sizes) == 1 else len(hosts)


class Collectives:
    """They have process groups of their own, since they run beside whatever else the ranks say to each other."""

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
        """Set `shard` to this rank's part of the mean of all ranks' `whole`.

        Each level is an all-to-all, whose receiver sums in fp32. NCCL's own reduce-scatter sends as many bytes but
        rounds to 16 bits at every rank on its way, and gloo's sends twice as many.
        """
        by_receiver = whole.view(self._nodes, self._per_node, -1).transpose(0, 1)
        part = whole.new_empty(by_receiver.shape, dtype=self._dtype).copy_(by_receiver)
        for group in self._levels:
            sent = part.view(group.size(), -1)
            received = torch.empty_like(sent)
            if sent.is_cpu:
                _swap_over_gloo(received, sent, group)
            else:
                dist.all_to_all_single(received, sent, group=group)
            if group is self._levels[-1]:
                torch.mean(received, dim=0, dtype=shard.dtype, out=shard)
            else:
                part = received.mean(dim=0)

    def all_gather(self, whole: Tensor) -> None:
        """Each rank has its own shard of `whole`, and gets all the others."""
        part = whole.view(self._nodes * self._per_node, -1)[dist.get_rank()]
        for group in reversed(self._levels):
            gathered = part.new_empty(group.size(), len(part))
            if part.is_cpu:
                _swap_over_gloo(gathered, part.expand_as(gathered), group)
            else:
                dist.all_gather_into_tensor(gathered.view(-1), part, group=group)
            part = gathered.view(-1)
        whole.view(self._nodes, self._per_node, -1).copy_(part.view(self._per_node, self._nodes, -1).transpose(0, 1))


def _swap_over_gloo(received: Tensor, sent: Tensor, group: dist.ProcessGroup) -> None:
    """An all-to-all of rows, which posts its receives first.

    Gloo's collectives send first. The notice that a rank is ready to receive then waits behind its own data, and the
    two directions of a link take turns.
    """
    own = group.rank()
    peers = [peer for peer in range(group.size()) if peer != own]
    transfers = [group.recv([received[peer]], peer, 0) for peer in peers]
    transfers += [group.send([sent[peer]], peer, 0) for peer in peers]
    received[own] = sent[own]
    for transfer in transfers:
        transfer.wait()
