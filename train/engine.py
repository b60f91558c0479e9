"""DeepSpeed ZeRO-2, set up so that any split of a batch gives the same gradient."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import deepspeed
import torch
from pydantic import ValidationError
from torch import Tensor

from ..data.batch import Batch
from ..data.errors import UserError
from ..data.keyed import key
from ..model.heads import Logits, PretrainingModel
from . import watchdog
from .checkpoint import MOMENTS
from .compiling import compile_model
from .ds_config import deepspeed_config
from .loss import LossFunction, label_counts, summed_scores
from .ranks import Ranks
from .schedule import learning_rate
from .settings import OptimizerSettings, Precision, Settings

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


class Update(NamedTuple):
    lr: float
    grad_norm: float  # before clipping; infinite if skipped
    loss_scale: float
    skipped: bool
    scale_too_high: bool  # skipped, and the loss scaler can still lower its scale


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
        self.micro_batch = micro_batch
        self._summed_loss: LossFunction | None = None
        if ranks.device.type == "cpu":
            # This would compile a shared-memory op at start-up, which training does not use.
            deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
            deepspeed.get_accelerator().is_fp16_supported = lambda: True
        # Its own copy of this group would have the default timeout, which on NCCL is ahead of the watchdog.
        deepspeed.utils.groups._WORLD_GROUP = torch.distributed.group.WORLD
        config = deepspeed_config(settings, precision, ranks.size, micro_batch)
        # An optimizer named in the JSON would need a compiler.
        self.adam = _adamw(model.to(ranks.device), settings.optimizer)
        try:
            self.deepspeed, self.zero, _, _ = deepspeed.initialize(model=model, optimizer=self.adam, config=config)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise UserError(
                f"DeepSpeed refuses {where} in {settings.train.deepspeed_config}: {problem['msg']}."
            ) from error
        self._weights = list(model.parameters())
        for parameter in self._weights:
            # While reductions are coalesced, sums build up in .grad, whatever grad_accum_dtype says.
            parameter.grad_dtype = torch.float32
        # Left to the first update, ZeRO would map only the first group's moments to their parameters.
        for partition in self.zero.single_partition_of_fp32_groups:
            moments = {moment: torch.zeros_like(partition) for moment in MOMENTS}
            self.adam.state[partition] = {"step": torch.zeros((), device=partition.device), **moments}
        self.zero._lazy_init_hp_params_optimizer_state()
        self.zero.loss_scaler.raise_error_at_min_scale = False  # the loop rolls back instead
        self.first_scaler_state = self.scaler_state()

    def scaler_state(self) -> dict[str, int | float]:
        """Empty unless the loss scale is dynamic."""
        scaler = self.zero.loss_scaler
        return {field: getattr(scaler, field) for field in _SCALER_FIELDS} if scaler.dynamic else {}

    def split(self, batch: Batch) -> list[Batch]:
        return list(batch.split(self.settings.rows_at(batch.input_ids.shape[1], self.micro_batch)))

    def accumulate(self, batch: Batch, step: int) -> Tensor:
        """Take the gradient of the global batch's loss. Returns this rank's part of each of `summed_scores`' means."""
        ranks, batch = self.ranks, batch.to(self.ranks.device)
        micro_batches = self.split(batch)
        if self._summed_loss is None:
            self._summed_loss = compile_model(self.model, self.settings, micro_batches[0], ranks)
        counts = label_counts(batch)  # they stay on the device, so that the host never waits here
        torch.distributed.all_reduce(counts)
        counts = counts.clamp(min=1)
        weights = ranks.size / counts[:2]  # ZeRO averages over the ranks, and a sum is wanted
        scores = torch.zeros(3, dtype=torch.float64, device=ranks.device)
        with self._one_reduction():
            for index, micro in enumerate(micro_batches):
                torch.manual_seed(key("dropout", self.settings.run.seed, step, ranks.rank, index))
                part = summed_scores(self._forward(micro), micro, self._summed_loss)
                self.deepspeed.backward((part[:2] * weights).sum(), scale_wrt_gas=False)
                scores += part.detach()
                watchdog.beat()
        return scores / counts

    @contextmanager
    def _one_reduction(self) -> Iterator[None]:
        """For a whole step, so ranks may also run unequal numbers of micro-batches."""
        with self.deepspeed.coalesce_grad_reduction():
            try:
                yield
            except Exception:
                self.model.zero_grad()  # ZeRO would still reduce these, which are fewer than the other ranks have
                raise

    def _forward(self, micro: Batch) -> Logits:
        """torch.compile takes no 16-bit weight with an fp32 gradient, and would silently leave its layer eager."""
        sums = [weight.grad for weight in self._weights]
        for weight in self._weights:
            weight.grad = None
        logits: Logits = self.deepspeed(*micro.inputs)
        for weight, gradient in zip(self._weights, sums, strict=True):
            weight.grad = gradient
        return logits

    def update(self, step: int) -> Update:
        lr, loss_scale = learning_rate(self.settings, step), float(self.zero.loss_scale)
        for group in self.adam.param_groups:
            group["lr"] = lr
        self.deepspeed.step()
        skipped, scaler = not self.deepspeed.was_step_applied(), self.zero.loss_scaler
        scale_too_high = skipped and scaler.dynamic and loss_scale > scaler.min_scale
        return Update(lr, float(self.deepspeed.get_global_grad_norm()), loss_scale, skipped, scale_too_high)


def _adamw(model: PretrainingModel, settings: OptimizerSettings) -> torch.optim.AdamW:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [matrix for matrix in trained if matrix.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [vector for vector in trained if vector.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.lr, (settings.beta1, settings.beta2), settings.eps, fused=True)
