"""Variable-length FlashAttention over packed sequences, using the kernel that ships in every CUDA build of torch.

torch's public `varlen_attn` has no dropout, and in 2.10 no sliding window, so this calls the underlying operator.
The kernel takes one cumulative length per sequence, and the number of sequences changes from batch to batch. The
compiler is therefore given a list padded to a fixed size, and a custom operator trims it to the true count.
"""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

NO_WINDOW = -1
_MAX_HEAD_SIZE = 192  # beyond this, the backward kernel needs more shared memory than most GPUs have


class Sequences(NamedTuple):
    """The sequence boundaries of a micro-batch, with its rows laid end to end."""

    starts: Tensor  # [tokens + 1], int32: the index of each sequence's first token, padded with the number of tokens
    number: Tensor  # the number of sequences, kept on the host so that reading it never waits for the GPU


def supports_flash(capability: tuple[int, int], dtype: torch.dtype, head_size: int) -> bool:
    return capability >= (8, 0) and dtype != torch.float32 and head_size % 8 == 0 and head_size <= _MAX_HEAD_SIZE


def find_sequences(positions: Tensor, device: torch.device) -> Sequences:
    """Find the sequence boundaries from `positions` [rows, seq_len], which must be on the host.

    Padding must belong to a sequence too, or the kernel leaves its gradient uninitialised. Adjacent padding tokens (all
    at position 0) are merged into one sequence, because the backward kernel allocates 128 tokens' memory per sequence.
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
    """Attend to `radius` tokens on each side, or to all with NO_WINDOW. Tensors are [rows, seq_len, heads, size]."""
    tokens = (x.flatten(0, 1) for x in (query, key, value))
    output = _forward(*tokens, sequences.starts, sequences.number, query.shape[1], radius, dropout)[0]
    return cast(Tensor, output.view(query.shape))


# The tag makes a compiled recomputation reuse the same dropout mask.
@torch.library.custom_op("bertforge::flash_forward", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _forward(
    query: Tensor, key: Tensor, value: Tensor, starts: Tensor, number: Tensor, longest: int, radius: int, dropout: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the attention output, the log-sum-exp of the scores, and the rng state of the dropout."""
    lengths = starts[: int(number) + 1]
    output, log_sum, random_state, *_ = torch.ops.aten._flash_attention_forward(
        query, key, value, lengths, lengths, longest, longest, dropout, False, False, **_window(radius)
    )
    return output.contiguous(), log_sum, random_state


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


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    query, key, value, starts, number, *ctx.options = inputs
    ctx.save_for_backward(query, key, value, *output, starts, number)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad_output: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    *saved, number = ctx.saved_tensors
    return *_backward(grad_output, saved, number, *ctx.options), None, None, None, None, None


_forward.register_autograd(_gradients, setup_context=_save_for_backward)
