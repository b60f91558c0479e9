"""The rehearsal: before the first step, try every micro-batch shape and pick the fastest kernels that pass."""

import gc
import math
from collections.abc import Callable, Iterator
from itertools import product

import torch

from ...common.errors import UserError
from ...data.stream.batch import Batch
from ...data.stream.rows import Rows
from ..runtime.hardware import OUT_OF_MEMORY_ADVICE
from ..schedule import Phase
from .compiling import stop_compiling
from .engine import Engine, Kernels
from .self_check import Finding, check_kernels, run_fast_path
from .shapes import mask_rate_bounds, phase_shapes

PLAIN = Kernels()
_SAMPLES = 5  # micro-batches per shape; the later ones run only to confirm a mismatch


def rehearse(
    engine: Engine, phase_rows: dict[Phase, Rows], flash: bool, size_micro_batch: Callable[[bool], int]
) -> None:
    """Set the same kernels on all ranks. `size_micro_batch(flash)` estimates how many rows fit in a micro-batch."""
    ranks, candidates = engine.ranks, _candidates(engine, flash)
    if candidates == [PLAIN] and ranks.device.type == "cpu":
        return
    engine.exchange.connect()
    while candidates:
        kernels = candidates.pop(0)
        engine.use(kernels, size_micro_batch(kernels.flash))
        ranks.say(f"Rehearsing every shape of the run: {kernels}, in micro-batches of {engine.micro_batch} rows.")
        if not (failure := _try_until_it_fits(engine, phase_rows)):
            stop_compiling()
            return
        # FlashAttention needs no attention masks, so it may fit where these kernels did not.
        flash_untried = not kernels.flash and any(later.flash for later in candidates)
        if failure.kind == "out of memory" and not flash_untried:
            raise UserError(f"{failure.text} {OUT_OF_MEMORY_ADVICE}")
        ranks.say(f"The self-check failed. {failure.text} All ranks fall back to slower kernels.")


def _candidates(engine: Engine, flash: bool) -> list[Kernels]:
    """List the kernels to try, fastest first."""
    choices = product((engine.settings.train.compiles_on(engine.ranks.device.type), False), (flash, False))
    return list(dict.fromkeys(Kernels(flash, compiled) for compiled, flash in choices))


def _try_until_it_fits(engine: Engine, phase_rows: dict[Phase, Rows]) -> Finding | None:
    """Return the first failure, if any. With train.micro_batch=auto, halve the micro-batch while memory runs out."""
    while (failure := _first_failure(engine, phase_rows)) and failure.kind == "out of memory":
        if engine.settings.train.micro_batch != "auto" or engine.micro_batch == 1:
            break
        engine.use(engine.kernels, math.ceil(engine.micro_batch / 2))
        engine.ranks.say(f"{failure.text} Trying micro-batches of {engine.micro_batch} rows.")
    return failure


def _first_failure(engine: Engine, phase_rows: dict[Phase, Rows]) -> Finding | None:
    for samples in _samples_of_each_shape(engine, phase_rows):
        own = _try_shape(engine, samples)
        # A failed pass leaves gradients and tensors behind, and the plain path's blocks would fragment the memory.
        engine.model.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()
        findings = {rank: found for rank, found in enumerate(engine.ranks.gather(own)) if found}
        if not findings:
            continue
        rank = min(findings, key=lambda rank: findings[rank].kind == "not checked")
        (kind, text), (rows, seq_len) = findings[rank], samples[0].input_ids.shape
        others = f" and {len(findings) - 1} more" if len(findings) > 1 else ""
        text = f"At {rows} rows of {seq_len} tokens, on {engine.ranks.name(rank)}{others}: {text.rstrip('.')}."
        if kind != "not checked":
            return Finding(kind, text)
        engine.ranks.say(f"The kernels could not be checked. {text}")
    return None


def _samples_of_each_shape(engine: Engine, phase_rows: dict[Phase, Rows]) -> Iterator[list[Batch]]:
    """Yield micro-batches of real text for each shape. Without compilation, only a phase's largest shape is tried."""
    schedules, ranks = engine.settings.schedules, engine.ranks
    for phase, stream in phase_rows.items():
        shapes = phase_shapes(schedules, phase, ranks.size, engine.micro_batch)
        if not engine.kernels.compiled:
            shard = math.ceil(phase.global_batch / ranks.size)
            shapes = [shapes[0]._replace(rows=min(shard, schedules.micro_batch_at(phase.seq_len, engine.micro_batch)))]
        mask_rate, _ = mask_rate_bounds(schedules, phase)
        for rows, slots in shapes:
            own = range(ranks.rank * _SAMPLES * rows, (ranks.rank + 1) * _SAMPLES * rows)
            yield [micro.padded(rows, slots) for micro in stream.batch(own, mask_rate).split(rows)]


def _try_shape(engine: Engine, samples: list[Batch]) -> Finding | None:
    try:
        finding = None if engine.kernels == PLAIN else check_kernels(engine, samples)
        with engine.exchange.reserving_memory():
            loss, gradients = run_fast_path(engine, samples[0])  # with dropout, which uses other kernels
        finite = math.isfinite(loss + torch.nn.utils.get_total_norm(gradients.values()))
    except torch.OutOfMemoryError:
        return Finding("out of memory", "out of memory")
    except Exception as error:
        if engine.kernels == PLAIN:
            raise
        reason = " ".join(str(error).strip().partition("\n\n")[0].split())[:300] or type(error).__name__
        _require_a_working_device(engine, reason)
        return Finding("fault", reason)
    if finding or finite or engine.kernels == PLAIN:
        return finding
    return Finding("fault", "the gradient is not finite with dropout")


def _require_a_working_device(engine: Engine, reason: str) -> None:
    """After a fault such as an illegal memory access, CUDA refuses all further work from this process."""
    try:
        torch.ones(1, device=engine.ranks.device).item()
    except RuntimeError as error:
        raise UserError(
            f"The self-check ({engine.kernels}) left the GPU of {engine.ranks.name(engine.ranks.rank)} unusable: "
            f"{reason} Start again with train.flash_attention=false or train.compile=false."
        ) from error
