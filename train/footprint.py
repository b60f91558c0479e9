"""Estimates of the memory and the disk that a run needs, and the micro-batch that fits."""

import math

import torch

from ..model.attention import BANDED_FROM
from ..model.heads import PretrainingModel
from .ranks import Ranks
from .settings import Precision, Settings

CHECKPOINT_BYTES_PER_PARAMETER = 12
OVERHEAD_BYTES = 1.5e9  # CUDA's context, NCCL's buffers and ZeRO's buckets
USABLE_SHARE = 0.75  # leaves room for fragments, and for what the estimate misses
# Tokens in a micro-batch, beyond which it is no faster.
CPU_TOKENS, GPU_TOKENS = 2**11, 2**16


def count_parameters(settings: Settings, vocab_size: int) -> int:
    with torch.device("meta"):
        return PretrainingModel(settings.model, vocab_size).count_parameters()


def disk_bytes(settings: Settings, parameters: int) -> int:
    """The kept checkpoints, the milestones, the one being written, and the export."""
    every = settings.checkpoint.keep_every
    checkpoints = settings.checkpoint.keep + (settings.train.steps // every if every else 0) + 1
    return parameters * (checkpoints * CHECKPOINT_BYTES_PER_PARAMETER + 4)


def activation_bytes(settings: Settings, vocab_size: int, precision: Precision, rows: int, length: int) -> float:
    """What the backward pass of one micro-batch keeps, uncompiled, with an attention kernel that stores no scores."""
    model = settings.model
    up = 2 * model.intermediate if model.modern else model.intermediate
    whole = (10 if model.modern else 8) * model.hidden + 2 * up
    if model.modern and length >= BANDED_FROM:
        whole += 2 * model.hidden  # two layers in three keep their keys and values three times
    layers = {
        "none": model.layers * whole,
        "selective": model.layers * (6 * model.hidden + up) + whole,
        "full": model.layers * model.hidden + whole,
    }[settings.train.gradient_checkpointing]
    return rows * length * (layers + 2 * length + _logits(settings, vocab_size)) * width(precision)


def device_bytes(settings: Settings, vocab_size: int, precision: Precision, ranks: int, rows: int) -> float:
    # Whole on each rank: the weights and the fp32 gradient sum. Shared out: master weights, moments, gradient.
    states = count_parameters(settings, vocab_size) * (width(precision) + 4 + 16 / ranks)

    def passing(length: int) -> float:
        count = settings.rows_at(length, rows)
        logit_gradients = count * length * _logits(settings, vocab_size) * width(precision)
        return activation_bytes(settings, vocab_size, precision, count, length) + logit_gradients

    return states + max(passing(phase.seq_len) for phase in settings.phases()) + OVERHEAD_BYTES


def micro_batch(settings: Settings, vocab_size: int, precision: Precision, ranks: int, gpu_bytes: int | None) -> int:
    """The setting, or for `auto` the most rows that are worth it and fit. `gpu_bytes` is None on a CPU."""
    if settings.train.micro_batch != "auto":
        return settings.train.micro_batch
    worth_it = max(1, (CPU_TOKENS if gpu_bytes is None else GPU_TOKENS) // settings.data.seq_len)
    shares = (  # of a step, in rows of the first phase
        math.ceil(phase.global_batch / ranks) * math.ceil(phase.seq_len / settings.data.seq_len)
        for phase in settings.phases()
    )
    rows = min(worth_it, max(shares))
    while (
        gpu_bytes and rows > 1 and device_bytes(settings, vocab_size, precision, ranks, rows) > USABLE_SHARE * gpu_bytes
    ):
        rows = math.ceil(rows / 2)
    return rows


def agree_on_micro_batch(settings: Settings, vocab_size: int, precision: Precision, ranks: Ranks) -> int:
    """By the free memory of the job's fullest GPU."""
    free = min(ranks.gather(torch.cuda.mem_get_info(ranks.device)[0])) if ranks.device.type == "cuda" else None
    return micro_batch(settings, vocab_size, precision, ranks.size, free)


def width(precision: Precision) -> int:
    return 4 if precision == "fp32" else 2


def _logits(settings: Settings, vocab_size: int) -> float:
    """For each token of a row."""
    return max(settings.data.mask_rate, settings.data.final_mask_rate or 0) * vocab_size
