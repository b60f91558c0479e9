"""FlashAttention's two operators for a CPU, written from their documentation, one sequence at a time.

A query at i sees the keys of its own sequence from i - left to i + right, both included, and -1 means no limit.
Tokens outside every sequence are left as NaN, as the real kernel leaves them uninitialised.
"""

from functools import cache
from itertools import pairwise

import torch

calls = []  # the cumulative lengths and the dropout of each forward call


def _probabilities(query, key, lengths, longest, window_size_left, window_size_right):
    assert lengths.dtype == torch.int32 and lengths[0] == 0
    for start, stop in pairwise(lengths.tolist()):
        assert 0 < stop - start <= longest
        tokens = slice(start, stop)
        ahead = torch.arange(stop - start) - torch.arange(stop - start)[:, None]
        masked = (ahead < -window_size_left) & (window_size_left >= 0)
        masked |= (ahead > window_size_right) & (window_size_right >= 0)
        scores = torch.einsum("qhd,khd->hqk", query[tokens].float(), key[tokens].float()) / query.shape[2] ** 0.5
        yield tokens, scores.masked_fill(masked, -torch.inf).softmax(dim=2)


def _dropout_mask(probabilities, dropout, state, tokens):
    """Return the dropout mask, scaled by 1 / (1 - dropout), that the rng state determines."""
    generator = torch.Generator().manual_seed(state[0].item() + tokens.start)
    return (torch.rand(probabilities.shape, generator=generator) >= dropout) / (1 - dropout)


def _forward(query, key, value, lengths, _, longest, __, dropout, causal, debug, **window):
    assert not causal
    calls.append((lengths.tolist(), dropout))
    output = torch.full_like(query, torch.nan)
    state = (torch.randint(2**31, (2,)) if dropout else torch.zeros(2)).to(torch.uint64)
    for tokens, probabilities in _probabilities(query, key, lengths, longest, **window):
        kept = _dropout_mask(probabilities, dropout, state, tokens)
        output[tokens] = torch.einsum("hqk,khd->qhd", probabilities * kept, value[tokens].float())
    return output, torch.zeros(query.shape[1], len(query)), state, state[0].clone(), torch.empty(0)


def _backward(
    grad, query, key, value, output, log_sum, lengths, _, longest, __, dropout, causal, state, unused, **window
):
    d_query, d_key, d_value = (torch.full_like(query, torch.nan) for _ in range(3))
    for tokens, probabilities in _probabilities(query, key, lengths, longest, **window):
        d_output, kept = grad[tokens].float(), _dropout_mask(probabilities, dropout, state, tokens)
        weighted = probabilities * kept * torch.einsum("qhd,khd->hqk", d_output, value[tokens].float())
        d_scores = (weighted - probabilities * weighted.sum(dim=2, keepdim=True)) / query.shape[2] ** 0.5
        d_query[tokens] = torch.einsum("hqk,khd->qhd", d_scores, key[tokens].float())
        d_key[tokens] = torch.einsum("hqk,qhd->khd", d_scores, query[tokens].float())
        d_value[tokens] = torch.einsum("hqk,qhd->khd", probabilities * kept, d_output)
    return d_query, d_key, d_value


@cache
def register():
    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", _forward, "CPU")
    library.impl("_flash_attention_backward", _backward, "CPU")
    return library  # the kernels stay registered only while this object lives
