"""Compile the model layer by layer. Layers of the same kind reuse one compilation, so this takes seconds."""

from collections.abc import Callable
from dataclasses import replace
from typing import ParamSpec, TypeVar, cast

import torch
import torch._functorch.config

from ...model.heads import PretrainingModel
from ..objectives.losses import Losses

# Each kind of layer (first, last, local, global) compiles for every shape, and again without dropout in the self-check.
_RECOMPILE_LIMIT = 128

P = ParamSpec("P")
T = TypeVar("T")


def uncompiled(work: Callable[P, T]) -> Callable[P, T]:
    """Make a function run in eager mode. Use it for work that is too rare to be worth compiling."""
    return cast(Callable[P, T], torch.compiler.set_stance("force_eager")(work))


def set_compiled(model: PretrainingModel, losses: Losses, compiled: bool) -> Losses:
    """Turn compilation on or off, and return the losses to use with the model. Each shape compiles on first use."""
    torch.compiler.reset()
    torch.compiler.set_stance("default")
    torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
    # On CUDA, recomputed dropout would get a generator of its own, which the step's seed does not reach.
    torch._functorch.config.graphsafe_rng_functionalization = False
    for region in (*model.encoder.layers, model.mlm):
        vars(region).pop("forward", None)
        if compiled:  # Module.compile() would also trace the hooks that wait for new weights
            vars(region)["forward"] = _compile(region.forward)
    chosen = {name: loss for name, loss in losses.items() if compiled and loss.compilable}
    return losses | {name: replace(loss, total=_compile(loss.total)) for name, loss in chosen.items()}


def stop_compiling() -> None:
    """Run anything that is not yet compiled and checked in eager mode, so that compilation cannot fail mid-run."""
    torch.compiler.set_stance("eager_on_recompile")


def _compile(function: Callable[P, T]) -> Callable[P, T]:
    # Without dynamic=False, a second shape would make the compiler switch to slower, dynamic-shape kernels.
    return torch.compile(function, dynamic=False, fullgraph=True)
