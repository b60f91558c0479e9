"""Compile the model a layer at a time: all layers of a kind share one compilation, so it takes seconds."""

from collections.abc import Callable
from dataclasses import replace
from typing import ParamSpec, TypeVar, cast

import torch
import torch._functorch.config

from ...model.heads import PretrainingModel
from ..objectives.losses import Losses

# A layer is first, last, local or global. Each compiles for every shape, and without dropout for the self-check.
_MOST_VERSIONS = 128

P = ParamSpec("P")
T = TypeVar("T")


def uncompiled(work: Callable[P, T]) -> Callable[P, T]:
    """For work too rare to repay a compilation of its own."""
    return cast(Callable[P, T], torch.compiler.set_stance("force_eager")(work))


def set_compiled(model: PretrainingModel, losses: Losses, compiled: bool) -> Losses:
    """Returns the losses to use with the model. The compiler runs when a shape is first met."""
    torch.compiler.reset()
    torch.compiler.set_stance("default")
    torch._dynamo.config.recompile_limit = _MOST_VERSIONS
    # On CUDA, recomputed dropout would get a generator of its own, which the step's seed does not reach.
    torch._functorch.config.graphsafe_rng_functionalization = False
    for region in (*model.encoder.layers, model.mlm):
        vars(region).pop("forward", None)
        if compiled:  # Module.compile() would take in the hooks that wait for new weights
            vars(region)["forward"] = _compile(region.forward)
    chosen = {name: loss for name, loss in losses.items() if compiled and loss.compilable}
    return losses | {name: replace(loss, total=_compile(loss.total)) for name, loss in chosen.items()}


def stop_compiling() -> None:
    """Whatever has not been compiled and checked by now runs uncompiled, and so cannot fail to compile in mid-run."""
    torch.compiler.set_stance("eager_on_recompile")


def _compile(function: Callable[P, T]) -> Callable[P, T]:
    # Left to itself, the compiler answers a second shape with slower kernels for any size.
    return torch.compile(function, dynamic=False, fullgraph=True)
