"""Estimate the memory and the disk space that a run needs, and choose a micro-batch size that fits."""

import math
from functools import lru_cache

import torch

from ...common.gpus import Gpu, Precision, choose_precision, gpu_precisions
from ...model.attention import BANDED_FROM
from ...model.flash import supports_flash
from ...model.heads import PretrainingModel
from ...model.settings import ModelSettings
from ..runtime.hardware import DTYPES
from ..runtime.ranks import Ranks
from ..settings import Settings

CHECKPOINT_BYTES_PER_PARAMETER = 12
OVERHEAD_BYTES = 1.5e9  # CUDA's context, NCCL's buffers and the blocks in flight
DIVERGENCE_COPIES = 5
USABLE_FRACTION = 0.75  # of GPU memory; the rest is for fragmentation and for what the estimate misses
# Micro-batches with more tokens than this are no faster.
CPU_TOKENS, GPU_TOKENS = 2**11, 2**16


@lru_cache(maxsize=16)
def weightless_model(settings: ModelSettings, vocab_size: int) -> PretrainingModel:
    """Return a model that has shapes but no memory, to count with. Callers share it."""
    with torch.device("meta"):
        return PretrainingModel(settings, vocab_size)


def count_parameters(settings: Settings, vocab_size: int) -> int:
    return weightless_model(settings.model, vocab_size).count_parameters()


def _teacher_parameters(settings: Settings, vocab_size: int) -> int:
    return weightless_model(settings.teacher, vocab_size).count_parameters() if settings.teacher else 0


def disk_bytes(settings: Settings, vocab_size: int) -> int:
    """Count the kept, milestone and best checkpoints, the one being written, the export and any teacher."""
    every = settings.checkpoint.keep_every
    best = len({phase.seq_len for phase in settings.schedules.phases}) if settings.eval.rows else 0
    checkpoints = settings.checkpoint.keep + best + (settings.train.steps // every if every else 0) + 1
    own = count_parameters(settings, vocab_size) * (checkpoints * CHECKPOINT_BYTES_PER_PARAMETER + 4)
    return own + 4 * _teacher_parameters(settings, vocab_size)


def activation_bytes(
    settings: Settings, vocab_size: int, precision: Precision, rows: int, length: int, flash: bool = False
) -> float:
    """Estimate the activations that one micro-batch saves for backward, uncompiled and without attention scores."""
    model = settings.model
    up = 2 * model.intermediate if model.modern else model.intermediate
    residual = model.hidden * (2 if model.pre_norm and precision == "fp16" else 1)  # in that case it is kept in fp32
    per_layer = (8 if model.modern else 6) * model.hidden + 2 * residual + 2 * up
    if model.modern and length >= BANDED_FROM and not flash:
        per_layer += 2 * model.hidden  # the local layers (two in three) store keys and values three times
    layers = {
        "none": model.layers * per_layer,
        "selective": model.layers * (5 * model.hidden + residual + up) + per_layer,
        "full": model.layers * residual + per_layer,
    }[settings.train.gradient_checkpointing]
    masks = 0 if flash else 2 * length
    return rows * length * (layers + masks + _logits_per_token(settings, vocab_size)) * bytes_per_value(precision)


def device_bytes(
    settings: Settings, vocab_size: int, precision: Precision, ranks: int, rows: int, flash: bool = False
) -> float:
    # Replicated on each rank: the weights and the fp32 gradient sum. Sharded: master weights, moments and gradient.
    sharded = 16 / ranks if ranks > 1 else 12  # a single rank uses the sum as its gradient
    states = count_parameters(settings, vocab_size) * (bytes_per_value(precision) + 4 + sharded)
    states += _teacher_parameters(settings, vocab_size) * bytes_per_value(precision)

    def transient(length: int) -> float:
        count = settings.schedules.micro_batch_at(length, rows)
        logit_gradients = count * length * _logits_per_token(settings, vocab_size) * bytes_per_value(precision)
        teaching = count * length * _teaching_bytes_per_token(settings, vocab_size, precision, length)
        return activation_bytes(settings, vocab_size, precision, count, length, flash) + logit_gradients + teaching

    return states + max(transient(phase.seq_len) for phase in settings.schedules.phases) + OVERHEAD_BYTES


def micro_batch(
    settings: Settings, vocab_size: int, precision: Precision, ranks: int, gpu_bytes: int | None, flash: bool = False
) -> int:
    """Return train.micro_batch, or for `auto` the most rows that fit and add speed. `gpu_bytes` is None on a CPU."""
    if settings.train.micro_batch != "auto":
        return settings.train.micro_batch
    useful = max(1, (CPU_TOKENS if gpu_bytes is None else GPU_TOKENS) // settings.data.seq_len)
    rows_per_rank = (  # in a step of each phase, counted in rows of the first phase's length
        math.ceil(phase.global_batch / ranks) * math.ceil(phase.seq_len / settings.data.seq_len)
        for phase in settings.schedules.phases
    )
    rows, room = min(useful, max(rows_per_rank)), USABLE_FRACTION * (gpu_bytes or math.inf)
    while rows > 1 and device_bytes(settings, vocab_size, precision, ranks, rows, flash) > room:
        rows = math.ceil(rows / 2)
    return rows


def least_free_memory(ranks: Ranks) -> int | None:
    """Return the free bytes on the job's fullest GPU, or None on CPUs."""
    return min(ranks.gather(torch.cuda.mem_get_info(ranks.device)[0])) if ranks.device.type == "cuda" else None


def bytes_per_value(precision: Precision) -> int:
    return 4 if precision == "fp32" else 2


def _teaching_bytes_per_token(settings: Settings, vocab_size: int, precision: Precision, length: int) -> float:
    """The teacher keeps one layer's activations at a time. The divergence then takes several fp32 copies of logits."""
    if (teacher := settings.teacher) is None:
        return 0
    layer = (8 * teacher.hidden + 4 * teacher.intermediate + 2 * length) * bytes_per_value(precision)
    return max(layer, DIVERGENCE_COPIES * 4 * _logits_per_token(settings, vocab_size))


def _logits_per_token(settings: Settings, vocab_size: int) -> float:
    return max(settings.data.mask_rate, settings.data.final_mask_rate or 0) * vocab_size


def choices_for_gpu(gpu: Gpu, ranks: int, settings: Settings, vocab_size: int) -> tuple[Precision, int, bool]:
    """Return what a run on these GPUs would choose: the precision, the micro-batch size, and FlashAttention or not."""
    precision = choose_precision(settings.train.precision, [gpu_precisions(gpu.capability)])
    flash = settings.train.flash_attention and supports_flash(
        gpu.capability, DTYPES[precision], settings.model.head_size
    )
    return precision, micro_batch(settings, vocab_size, precision, ranks, gpu.memory, flash), flash
