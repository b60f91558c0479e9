"""Compare the fast kernels with the plain path (SDPA, uncompiled), on the run's own weights and text."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ...data.stream.batch import Batch
from ...model.heads import PretrainingModel
from ..objectives.losses import Losses, mean_factors, totals_of
from ..runtime import watchdog
from ..runtime.hardware import DTYPES
from .engine import Engine

# Rounding alone moves a 16-bit gradient by 1% on random weights, and by far more on some trained ones. So both
# paths are compared with fp32, and the fast path's error may be this many times the plain path's, plus a floor.
_ROUNDING_FACTOR = 3
_FLOORS = {"fp32": 1e-3, "fp16": 5e-3, "bf16": 1e-2}
_TOO_NOISY = 0.15  # if the median module's rounding error is larger, a wrong gradient could pass too
_HIGHEST_LOSS_SCALE = 2.0**12  # a run starts higher, where fp16 is expected to overflow
_LOSS = "the loss"
_PLAIN_PIECES = 4  # the plain path splits a micro-batch, because fp32 and attention masks need more memory


class Finding(NamedTuple):
    kind: Literal["fault", "out of memory", "not checked"]
    text: str


class Result(NamedTuple):
    loss: Tensor
    gradients: dict[str, Tensor]


def check_kernels(engine: Engine, samples: list[Batch]) -> Finding | None:
    """Return None if the loss and the gradient are as close to fp32 as rounding allows. This needs no other rank.

    On trained weights, one token's rounding occasionally shifts a whole gradient, whereas a faulty kernel fails every
    sample. So the first sample that passes ends the check.
    """
    findings, loss_scale = [], min(engine.zero.loss_scale, _HIGHEST_LOSS_SCALE)
    for micro in samples:
        if not (finding := _compare(engine, micro, loss_scale)):
            return None
        findings.append(finding)
        loss_scale = max(1.0, loss_scale / 4)  # in case the scale made the plain path overflow
    faults = [finding for finding in findings if finding.kind == "fault"]
    return faults[0] if 2 * len(faults) > len(findings) else next(rest for rest in findings if rest.kind != "fault")


def run_fast_path(engine: Engine, micro: Batch, loss_scale: float = 1.0) -> Result:
    """Run one micro-batch forward and backward as in training, but without communication."""
    totals, factors = engine.totals(micro), loss_scale * mean_factors(engine.losses, micro).to(engine.ranks.device)
    engine.exchange.backward(totals, factors, first=True, last=False)
    watchdog.heartbeat()
    gradients = {
        name: engine.exchange.gradient_sums[weight]
        for name, weight in engine.model.named_parameters()
        if weight.requires_grad
    }
    return Result((totals.detach() * factors).sum(), gradients)


def _compare(engine: Engine, micro: Batch, loss_scale: float) -> Finding | None:
    with _without_dropout(engine.model):
        fast = run_fast_path(engine, micro, loss_scale)
    try:
        copy, factors = _plain_copy(engine), loss_scale * mean_factors(engine.losses, micro).to(engine.ranks.device)
        exact = _plain_result(copy, engine.losses, micro, factors)
        plain = _plain_result(copy.to(DTYPES[engine.precision]), engine.losses, micro, factors)
        errors, rounding = _errors(fast, exact), _errors(plain, exact)
    except torch.OutOfMemoryError:  # falling back to the plain path would end a run that does fit
        return Finding("not checked", "the plain path does not fit in memory")
    median = statistics.median_high(rounding.values())
    if median > _TOO_NOISY or math.inf in rounding.values():
        return Finding("not checked", "the plain path itself is far from fp32 on these weights")
    allowed = {
        name: _ROUNDING_FACTOR * (own if name == _LOSS else max(own, median)) + _FLOORS[engine.precision]
        for name, own in rounding.items()
    }
    worst = max(errors, key=lambda name: errors[name] / allowed[name])
    if errors[worst] <= allowed[worst]:
        return None
    found = f"off by {errors[worst]:.1%}" if math.isfinite(errors[worst]) else "not finite"
    return Finding("fault", f"{worst} is {found}, where the plain path is within {rounding[worst]:.1%} of fp32")


def _plain_copy(engine: Engine) -> PretrainingModel:
    with torch.device("meta"):
        copy = PretrainingModel(engine.model.settings, engine.model.vocab_size)
    copy.to_empty(device=engine.ranks.device).load_state_dict(engine.model.state_dict())
    copy.encoder.gradient_checkpointing = "full"
    return copy


def _plain_result(model: PretrainingModel, losses: Losses, micro: Batch, factors: Tensor) -> Result:
    total = factors.new_zeros(())
    with _without_dropout(model):
        for piece in micro.to(factors.device).split(math.ceil(len(micro.labels) / _PLAIN_PIECES)):
            totals = totals_of(losses, model(*piece.inputs), piece)
            totals.backward(factors)
            total += (totals.detach() * factors).sum()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    model.zero_grad()
    return Result(total, gradients)


def _errors(found: Result, exact: Result) -> dict[str, float]:
    """Return the relative error of the loss and of each module's gradient. A bias alone is too small to judge."""
    modules: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for name, gradient in exact.gradients.items():
        modules[f"the gradient of {name.rpartition('.')[0]}"].append((found.gradients[name], gradient))
    modules[_LOSS] = [(found.loss, exact.loss)]
    return {name: _relative_error(pairs) for name, pairs in modules.items()}


def _relative_error(pairs: list[tuple[Tensor, Tensor]]) -> float:
    error = math.hypot(*(float((found - exact).norm()) for found, exact in pairs))
    size = math.hypot(*(float(exact.norm()) for _, exact in pairs))
    return error / max(size, 1e-12) if math.isfinite(error) else math.inf


@contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Turn dropout off. Unlike eval(), this keeps gradient checkpointing on."""
    probabilities = {module: module.p for module in model.modules() if isinstance(module, nn.Dropout)}
    for module in probabilities:
        module.p = 0.0
    try:
        yield
    finally:
        for module, probability in probabilities.items():
            module.p = probability
