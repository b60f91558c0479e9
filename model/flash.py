"""Variable-length FlashAttention over packed rows, with the kernel that every CUDA build of torch contains.

torch's public `varlen_attn` has no dropout, and in 2.10 no window, so this calls the operator beneath it.
The kernel wants one cumulative length for each sequence, and their number changes from batch to batch. So the
compiler sees a list padded to a fixed size, and a custom operator cuts it to the true count.
"""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

NO_WINDOW = -1
_LARGEST_HEAD = 192  # beyond this, the backward kernel needs more shared memory than most GPUs have


class Sequences(NamedTuple):
    """Where the sequences of a micro-batch lie, with its rows laid end to end."""

    starts: Tensor  # [tokens + 1], int32: each sequence's first token, and then the number of tokens, repeated
    number: Tensor  # of sequences. It stays on the host, so that reading it never waits for the GPU


def supports_flash(capability: tuple[int, int], dtype: torch.dtype, head_size: int) -> bool:
    return capability >= (8, 0) and dtype != torch.float32 and head_size % 8 == 0 and head_size <= _LARGEST_HEAD


def find_sequences(positions: Tensor, device: torch.device) -> Sequences:
    """From positions [rows, seq_len] on the host.

    Padding must be in a sequence too, or the kernel leaves its gradient uninitialised. Its tokens, each of which has
    position 0, are joined into one, because the backward kernel takes the memory of 128 tokens for every sequence.
    """
    is_first = positions == 0
    is_padding = is_first & is_first.roll(-1, dims=1)
    is_first[:, 1:] &= ~(is_padding[:, 1:] & is_padding[:, :-1])
    firsts, tokens = is_first.flatten().nonzero()[:, 0], positions.numel()
    starts = torch.full((tokens + 1,), tokens, dtype=torch.int32, pin_memory=device.type == "cuda")
    starts[: len(firsts)] = firsts
    return Sequences(starts.to(device, non_blocking=True), torch.tensor(len(firsts)))


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, sequences: Sequences, radius: int, dropout: float
) -> Tensor:
    """All are [rows, seq_len, heads, head_size]. A token sees `radius` tokens on each side, unless it is NO_WINDOW."""
    tokens = (x.flatten(0, 1) for x in (query, key, value))
    mixed = _forward(*tokens, sequences.starts, sequences.number, query.shape[1], radius, dropout)[0]
    return cast(Tensor, mixed.view(query.shape))


# The tag makes a compiled recomputation draw the same dropout again.
@torch.library.custom_op("bertforge::flash_forward", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _forward(
    query: Tensor, key: Tensor, value: Tensor, starts: Tensor, number: Tensor, longest: int, radius: int, dropout: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the scores' log-sum-exp, and the state of the dropout's generator."""
    lengths = starts[: int(number) + 1]
    mixed, log_sum, random_state, *_ = torch.ops.aten._flash_attention_forward(
        query, key, value, lengths, lengths, longest, longest, dropout, False, False, **_window(radius)
    )
    return mixed.contiguous(), log_sum, random_state


@torch.library.custom_op("bertforge::flash_backward", mutates_args=())
def _backward(
    outer: Tensor, saved: list[Tensor], number: Tensor, longest: int, radius: int, dropout: float
) -> tuple[Tensor, Tensor, Tensor]:
    *tensors, random_state, starts = saved
    lengths, unused = starts[: int(number) + 1], random_state.new_empty(())
    query, key, value = torch.ops.aten._flash_attention_backward(
        outer, *tensors, lengths, lengths, longest, longest, dropout, False, random_state, unused, **_window(radius)
    )
    return query.contiguous(), key.contiguous(), value.contiguous()


def _window(radius: int) -> dict[str, int]:
    return {"window_size_left": radius, "window_size_right": radius}


@_forward.register_fake
def _forward_shapes(query: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    tokens, heads, _size = query.shape
    log_sum = query.new_empty((heads, tokens), dtype=torch.float32)
    return query.new_empty(query.shape), log_sum, query.new_empty(2, dtype=torch.uint64)


@_backward.register_fake
def _backward_shapes(outer: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(outer.new_empty(outer.shape) for _ in range(3))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    query, key, value, starts, number, *ctx.options = inputs
    ctx.save_for_backward(query, key, value, *output, starts, number)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, outer: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    *saved, number = ctx.saved_tensors
    return *_backward(outer, saved, number, *ctx.options), None, None, None, None, None


_forward.register_autograd(_gradients, setup_context=_keep)
