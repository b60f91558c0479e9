"""One training step on ZeRO-2, set up so that any split of a batch gives the same gradient."""

import math
from functools import partial
from typing import NamedTuple

import torch
from pydantic import ValidationError
from torch import Tensor

from ...data.batch import Batch
from ...data.errors import UserError
from ...data.keyed import key
from ...model.flash import find_sequences
from ...model.heads import Logits, PretrainingModel
from .. import watchdog
from ..loss import LossFunction, label_counts, summed_loss, summed_scores
from ..ranks import Ranks
from ..schedule import learning_rate
from ..settings import Precision, Settings
from .background import Stopwatch
from .blocks import weight_blocks
from .collectives import Collectives
from .compiling import set_compiled
from .config import deepspeed_config
from .exchange import Exchange
from .shapes import phase_shapes, split_and_pad
from .zero import Zero


class Kernels(NamedTuple):
    """How the model is computed. The defaults are the plain path, which the self-check holds the others to."""

    flash: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        return f"{'FlashAttention' if self.flash else 'masked attention'}, {'' if self.compiled else 'not '}compiled"


class Update(NamedTuple):
    lr: float
    grad_norm: float  # before clipping; infinite if skipped
    loss_scale: float
    skipped: bool
    scale_too_high: bool  # skipped, and the loss scaler can still lower its scale
    compute_seconds: float = 0.0  # of this rank, in its forward and backward passes
    wait_seconds: float = 0.0  # of this rank, for gradients and weights to arrive


def new_model(settings: Settings, vocab_size: int) -> PretrainingModel:
    torch.manual_seed(key("weights", settings.run.seed))
    model = PretrainingModel(settings.model, vocab_size)
    model.encoder.gradient_checkpointing = settings.train.gradient_checkpointing
    if model.pair is not None and settings.data.pair_task == "none":
        # No loss reaches it, and ZeRO would still decay it.
        model.pair.requires_grad_(False)
    return model


class Engine:
    def __init__(
        self, model: PretrainingModel, settings: Settings, precision: Precision, ranks: Ranks, micro_batch: int
    ) -> None:
        self.model, self.settings, self.precision, self.ranks = model, settings, precision, ranks
        self.kernels, self.micro_batch = Kernels(), micro_batch
        self._token_loss: LossFunction = summed_loss
        blocks = weight_blocks(model.to(ranks.device))
        config = deepspeed_config(settings, precision, ranks.size, micro_batch).values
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
        self._token_loss = set_compiled(self.model, kernels.compiled)

    def forward(self, micro: Batch) -> tuple[Logits, Batch]:
        """Takes a micro-batch on the host, and returns its copy on the device too."""
        sequences = find_sequences(micro.positions, self.ranks.device) if self.kernels.flash else None
        micro = micro.to(self.ranks.device)
        return self.model(*micro.inputs, sequences), micro

    def scores(self, micro: Batch) -> Tensor:
        return summed_scores(*self.forward(micro), self._token_loss)

    def accumulate(self, batch: Batch, step: int) -> Tensor:
        """Take the gradient of the global batch's loss. Returns this rank's part of each of `summed_scores`' means."""
        ranks, micro_batches = self.ranks, self._micro_batches(batch, step)
        counts = label_counts(batch).to(ranks.device, non_blocking=True)
        wait_for_counts = self.exchange.start(partial(torch.distributed.all_reduce, counts))
        totals = torch.zeros(3, dtype=torch.float64, device=ranks.device)
        with self._stopwatch.counting("computing"):
            for index, micro in enumerate(micro_batches):
                torch.manual_seed(key("dropout", self.settings.run.seed, step, ranks.rank, index))
                scores = self.scores(micro)
                if index == 0:
                    wait_for_counts()
                    # The exchange averages over the ranks, and a sum is wanted.
                    factors = ranks.size * self.zero.loss_scale / counts.clamp_(min=1)
                self.exchange.backward(scores, factors, first=index == 0, last=index == len(micro_batches) - 1)
                totals += scores.detach()
                watchdog.beat()
        self.exchange.finish()
        return totals / counts

    def update(self, step: int, *values: Tensor | float) -> tuple[Update, list[float]]:
        """Also sums `values` over the ranks. They travel with the gradient's norm, so a step waits for a GPU once."""
        zero, lr = self.zero, learning_rate(self.settings, step)
        square, *sums = self.ranks.sum(_sum_of_squares([part.gradient for part in zero.partitions]), *values)
        seconds, loss_scale, can_lower = self._stopwatch.take(), zero.loss_scale, zero.can_lower_scale
        skipped = not zero.step(lr, math.sqrt(square))
        if not skipped:
            self.exchange.share_weights()
        norm = math.inf if skipped else math.sqrt(square) / loss_scale
        timing = seconds["computing"], seconds["waiting"]
        return Update(lr, norm, loss_scale, skipped, skipped and can_lower, *timing), sums

    def _micro_batches(self, batch: Batch, step: int) -> list[Batch]:
        if not self.kernels.compiled:
            return list(batch.split(self.settings.rows_at(batch.input_ids.shape[1], self.micro_batch)))
        phase = self.settings.phase_at(step)
        return split_and_pad(batch, phase_shapes(self.settings, phase, self.ranks.size, self.micro_batch))


def _sum_of_squares(tensors: list[Tensor]) -> Tensor:
    if tensors[0].is_cpu:  # its norm adds up in one fp32 total, which loses the small terms of a large tensor
        tensors = [piece for tensor in tensors for piece in tensor.split(2**16)]
    return torch.stack(torch._foreach_norm(tensors)).double().square().sum()
