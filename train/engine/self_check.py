"""Compare the engine's kernels with the plain path, on the run's own weights and text."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...data.batch import Batch
from ...model.heads import PretrainingModel
from .. import watchdog
from ..hardware import DTYPES
from ..loss import label_counts, summed_scores
from .engine import Engine, new_model

# Rounding alone moves a 16-bit gradient by 1% on random weights, and by tens of percent on some trained ones. So both
# paths are measured against fp32, and the fast one may be this many times as far off as the plain one, plus a floor.
_ROUNDING_FACTOR = 3
_FLOORS = {"fp32": 1e-3, "fp16": 5e-3, "bf16": 1e-2}
_HIGHEST_LOSS_SCALE = 2.0**12  # a run starts higher, where fp16 is expected to overflow
_PLAIN_PIECES = 4  # fp32 and masks take more memory than the micro-batch was sized for


class NoRoomForThePlainPath(Exception):
    """The micro-batch fits with the engine's kernels, but its copy in fp32 and under masks does not."""


class Result(NamedTuple):
    loss: Tensor
    gradients: dict[str, Tensor]


def find_mismatch(engine: Engine, samples: list[Batch]) -> str | None:
    """Describes how the loss or a gradient is further off than rounding explains, if it is. Needs no other rank.

    On trained weights, one token's rounding now and then swings a whole gradient. A faulty kernel fails every sample.
    """
    mismatch = None
    for micro in samples:
        if not (mismatch := _compare(engine, micro)):
            break
        watchdog.beat()
    return mismatch


def _compare(engine: Engine, micro: Batch) -> str | None:
    counts = label_counts(micro).clamp(min=1).to(engine.ranks.device)
    factors = min(engine.zero.loss_scale, _HIGHEST_LOSS_SCALE) / counts
    with _without_dropout(engine.model):
        scores = engine.scores(micro)
        engine.exchange.backward(scores, factors, first=True, last=False)
    gradients = {name: engine.exchange.gradient_sums[weight] for name, weight in _trained(engine.model)}
    fast = Result(_loss(scores, factors), gradients)

    try:
        copy = _plain_copy(engine)
        exact = _plain_result(copy, micro, factors)
        plain = _plain_result(copy.to(DTYPES[engine.precision]), micro, factors)
        errors = _errors(fast, exact), _errors(plain, exact)
    except torch.OutOfMemoryError as error:
        raise NoRoomForThePlainPath from error
    for fast_errors, plain_errors in zip(*errors, strict=True):
        worst, rounding = max(fast_errors, key=fast_errors.__getitem__), max(plain_errors.values())
        if fast_errors[worst] > _ROUNDING_FACTOR * rounding + _FLOORS[engine.precision]:
            found = f"off by {fast_errors[worst]:.1%}" if math.isfinite(fast_errors[worst]) else "not finite"
            return f"{worst} is {found}, where the plain path is within {rounding:.1%} of fp32"
    return None


def _plain_copy(engine: Engine) -> PretrainingModel:
    with torch.device("meta"):
        copy = new_model(engine.settings, engine.model.vocab_size)
    copy.to_empty(device=engine.ranks.device).load_state_dict(engine.model.state_dict())
    copy.encoder.gradient_checkpointing = "full"
    return copy


def _plain_result(model: PretrainingModel, micro: Batch, factors: Tensor) -> Result:
    total = factors.new_zeros(())
    with _without_dropout(model):
        for piece in micro.to(factors.device).split(math.ceil(len(micro.labels) / _PLAIN_PIECES)):
            scores = summed_scores(model(*piece.inputs), piece)
            scores.backward(factors)
            total += _loss(scores, factors)
    gradients = {name: weight.grad for name, weight in _trained(model) if weight.grad is not None}
    model.zero_grad()
    return Result(total, gradients)


def _loss(scores: Tensor, factors: Tensor) -> Tensor:
    return (scores.detach() * factors)[:2].sum()


def _errors(found: Result, exact: Result) -> tuple[dict[str, float], dict[str, float]]:
    """Relative errors: of the loss, and of each module's gradient. A bias alone would be too small to judge."""
    modules: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for name, gradient in exact.gradients.items():
        modules[f"the gradient of {name.rpartition('.')[0]}"].append((found.gradients[name], gradient))
    gradient_errors = {module: _relative_error(pairs) for module, pairs in modules.items()}
    return {"the loss": _relative_error([(found.loss, exact.loss)])}, gradient_errors


def _relative_error(pairs: list[tuple[Tensor, Tensor]]) -> float:
    error = math.hypot(*(float((found - exact).norm()) for found, exact in pairs))
    size = math.hypot(*(float(exact.norm()) for _, exact in pairs))
    return error / max(size, 1e-12) if math.isfinite(error) else math.inf


def _trained(model: nn.Module) -> list[tuple[str, nn.Parameter]]:
    return [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]


@contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Unlike eval(), this keeps gradient checkpointing on."""
    rates = {module: module.p for module in model.modules() if isinstance(module, nn.Dropout)}
    for module in rates:
        module.p = 0.0
    try:
        yield
    finally:
        for module, rate in rates.items():
            module.p = rate
