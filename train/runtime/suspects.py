"""Find the rank that hangs a job. All ranks stall with it, but it has entered fewer collectives than they have."""

import math

from . import reports

_MAX_RANKS_NAMED = 4


def post(rank: int, stalled: bool) -> None:
    reports.write(f"rank-{rank}", f"{reports.node_name()} {_collectives_entered() if stalled else ''}")


def describe(world_size: int) -> str:
    """Name the ranks that are furthest behind. A rank that has not posted a stall is frozen, or never started."""
    posts = [reports.read(f"rank-{rank}").split() for rank in range(world_size)]
    nodes = [post[0] if post else "an unknown node" for post in posts]
    entered = [int(post[1]) if len(post) > 1 else -math.inf for post in posts]
    fewest = min(entered)
    behind = [f"rank {rank} on {nodes[rank]}" for rank, count in enumerate(entered) if count == fewest]
    if len(behind) == world_size > 1:
        return f"all ranks hung at the same point, on {', '.join(dict.fromkeys(nodes))}"
    more = f" and {len(behind) - _MAX_RANKS_NAMED} more" if len(behind) > _MAX_RANKS_NAMED else ""
    return f"{', '.join(behind[:_MAX_RANKS_NAMED])}{more} hung"


def _collectives_entered() -> int:
    from torch.distributed import distributed_c10d  # the API imports the watchdog before it needs torch

    try:  # torch has no public counter, and a change to these names must not stop the watchdog
        return sum(group._get_sequence_number_for_group() for group in list(distributed_c10d._world.pg_map))  # type: ignore[attr-defined]
    except (AttributeError, RuntimeError):
        return 0
