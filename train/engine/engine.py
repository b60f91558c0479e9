"""One training step on ZeRO-2, set up so that any split of a batch gives the same gradient."""

import math
from functools import partial
from typing import NamedTuple

import torch
from pydantic import ValidationError
from torch import Tensor

from ...common.errors import UserError
from ...common.gpus import Precision
from ...common.hashing import key
from ...data.stream.batch import Batch
from ...model.flash import find_sequences
from ...model.heads import Logits, PretrainingModel
from ..objectives.losses import Losses, counts_of, totals_of, weights_of
from ..runtime import watchdog
from ..runtime.ranks import Ranks
from ..schedule import Schedules
from ..settings import OptimizerSettings, TrainSettings
from .background import Stopwatch
from .blocks import weight_blocks
from .collectives import Collectives
from .compiling import set_compiled
from .config import deepspeed_config
from .exchange import Exchange
from .shapes import phase_shapes, split_and_pad
from .zero import Zero


class EngineSettings(NamedTuple):
    train: TrainSettings
    optimizer: OptimizerSettings
    schedules: Schedules
    seed: int


class Kernels(NamedTuple):
    """Which kernels compute the model. The defaults are the "plain path", the reference for the self-check."""

    flash: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        return f"{'FlashAttention' if self.flash else 'SDPA'}, {'' if self.compiled else 'not '}compiled"


class Update(NamedTuple):
    lr: float
    grad_norm: float  # before clipping; infinite if skipped
    loss_scale: float
    skipped: bool
    scale_too_high: bool  # skipped, and the loss scaler can still lower its scale
    compute_seconds: float = 0.0  # this rank's time in forward and backward passes
    wait_seconds: float = 0.0  # this rank's time waiting for gradients and weights to arrive


class Engine:
    def __init__(
        self,
        model: PretrainingModel,
        losses: Losses,
        settings: EngineSettings,
        precision: Precision,
        ranks: Ranks,
        micro_batch: int,
    ) -> None:
        self.model, self.settings, self.precision, self.ranks = model, settings, precision, ranks
        self.kernels, self.micro_batch = Kernels(), micro_batch
        self.losses = self._compiled_losses = losses
        self._loss_weights = weights_of(losses).to(ranks.device)
        blocks = weight_blocks(model.to(ranks.device))
        config = deepspeed_config(settings.train, settings.optimizer.clip, precision, ranks.size, micro_batch).values
        try:
            self.zero = Zero(model, blocks, settings.optimizer, config)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise UserError(
                f"DeepSpeed refuses {where} in {settings.train.deepspeed_config}: {problem['msg']}."
            ) from error
        timeout = watchdog.collective_timeout(settings.train.stall_minutes)
        collectives = Collectives(ranks, self.zero.communication_dtype, timeout)
        self._stopwatch = Stopwatch(ranks.device)
        self.exchange = Exchange(blocks, self.zero.partitions, collectives, self._stopwatch)

    def use(self, kernels: Kernels, micro_batch: int) -> None:
        self.kernels, self.micro_batch = kernels, micro_batch
        self._compiled_losses = set_compiled(self.model, self.losses, kernels.compiled)

    def forward(self, micro: Batch) -> tuple[Logits, Batch]:
        """Copy a micro-batch from the host to the device, and return its logits and the copy."""
        sequences = find_sequences(micro.positions, self.ranks.device) if self.kernels.flash else None
        micro = micro.to(self.ranks.device)
        return self.model(*micro.inputs, sequences), micro

    def totals(self, micro: Batch) -> Tensor:
        """Run the forward pass, and return the total of each loss."""
        return totals_of(self._compiled_losses, *self.forward(micro))

    def accumulate(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Compute the gradient of the global batch. Return this rank's contribution to the mean of each loss."""
        ranks, micro_batches = self.ranks, self._micro_batches(batch, step)
        counts = counts_of(self.losses, batch).to(ranks.device, non_blocking=True)
        wait_for_counts = self.exchange.start(partial(torch.distributed.all_reduce, counts))
        sums = torch.zeros(len(self.losses), dtype=torch.float64, device=ranks.device)
        with self._stopwatch.timing("computing"):
            for index, micro in enumerate(micro_batches):
                torch.manual_seed(key("dropout", self.settings.seed, step, ranks.rank, index))
                totals = self.totals(micro)
                if index == 0:
                    wait_for_counts()
                    # The exchange averages over the ranks, so multiplying by their number makes it a sum.
                    factors = ranks.size * self.zero.loss_scale / counts.clamp_(min=1) * self._loss_weights
                self.exchange.backward(totals, factors, first=index == 0, last=index == len(micro_batches) - 1)
                sums += totals.detach()
                watchdog.heartbeat()
        self.exchange.finish()
        return dict(zip(self.losses, sums / counts, strict=True))

    def update(self, step: int, /, **values: Tensor | float) -> tuple[Update, dict[str, float]]:
        """Update the weights, and sum `values` over the ranks. One all-reduce carries them and the gradient norm."""
        zero, lr = self.zero, self.settings.schedules.learning_rate(step)
        square, *sums = self.ranks.sum(_sum_of_squares([part.gradient for part in zero.partitions]), *values.values())
        seconds, loss_scale, can_lower = self._stopwatch.take(), zero.loss_scale, zero.can_lower_scale
        skipped = not zero.step(lr, math.sqrt(square))
        if not skipped:
            self.exchange.gather_weights()
        norm = math.inf if skipped else math.sqrt(square) / loss_scale
        update = Update(lr, norm, loss_scale, skipped, skipped and can_lower, seconds["computing"], seconds["waiting"])
        return update, dict(zip(values, sums, strict=True))

    def _micro_batches(self, batch: Batch, step: int) -> list[Batch]:
        schedules = self.settings.schedules
        if not self.kernels.compiled:
            return list(batch.split(schedules.micro_batch_at(batch.input_ids.shape[1], self.micro_batch)))
        return split_and_pad(
            batch, phase_shapes(schedules, schedules.phase_at(step), self.ranks.size, self.micro_batch)
        )


def _sum_of_squares(tensors: list[Tensor]) -> Tensor:
    if tensors[0].is_cpu:  # the CPU's norm uses one fp32 accumulator, which loses precision on a large tensor
        tensors = [piece for tensor in tensors for piece in tensor.split(2**16)]
    return torch.stack(torch._foreach_norm(tensors)).double().square().sum()
