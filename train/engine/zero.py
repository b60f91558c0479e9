"""Wrap DeepSpeed's ZeRO-2 optimizer. Only this module touches DeepSpeed's private state, so its version is pinned.

DeepSpeed handles the sharded master weights and moments, loss scaling, clipping and the update. Its own communication
is disabled, because it all-reduces where a reduce-scatter would do, and waits for the GPU many times a step.
"""

from typing import Any, NamedTuple

import deepspeed
import torch
from deepspeed.runtime.zero import stage_1_and_2
from torch import Tensor, nn

from ..checkpoint.format import MOMENTS
from ..settings import OptimizerSettings
from .blocks import Block

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


class Partition(NamedTuple):
    """A block of weights as ZeRO lays it out: flat, and cut into one equal shard for each rank."""

    weights: Tensor  # the whole block, in the training precision; the model's parameters are views of this
    offsets: list[int]  # of each parameter in `weights`
    master: Tensor  # this rank's shard in fp32, which the optimizer updates
    gradient: Tensor  # of `master`; the exchange fills it


class _GradientShard(list[Tensor]):
    """The gradient as ZeRO's step expects it: a view per parameter, and the flat tensor. It is reused across steps."""

    def __init__(self, built: Any) -> None:
        super().__init__(built)
        self.flat_partition: Tensor = built.flat_partition


class Zero:
    def __init__(
        self, model: nn.Module, blocks: list[Block], settings: OptimizerSettings, config: dict[str, Any]
    ) -> None:
        if blocks[0].weights[0].is_cpu:
            # DeepSpeed would otherwise compile a shared-memory op at start-up, which training does not use.
            deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
            deepspeed.get_accelerator().is_fp16_supported = lambda: True
        # DeepSpeed's own copy of this group would have the default timeout, which on NCCL fires before the watchdog.
        deepspeed.utils.groups._WORLD_GROUP = torch.distributed.group.WORLD
        groups = [{"params": block.weights, "weight_decay": settings.weight_decay * block.decayed} for block in blocks]
        # An optimizer named in the DeepSpeed configuration would need a compiler, so use PyTorch's.
        self.adam = torch.optim.AdamW(groups, settings.lr, (settings.beta1, settings.beta2), settings.eps, fused=True)
        self.deepspeed, zero, _, _ = deepspeed.initialize(model=model, optimizer=self.adam, config=config)
        self._zero, self._scaler = zero, zero.loss_scaler
        self._scaler.raise_error_at_min_scale = False  # the loop rolls back instead
        self._first_scaler_state = self.scaler_state()

        for hook in zero._grad_acc_hooks:
            hook.remove()
        stage_1_and_2.all_gather_dp_groups = lambda **_: None  # Exchange.gather_weights does this, with overlap
        zero.check_overflow = lambda **_: None  # a non-finite gradient shows in the norm, which ZeRO checks too
        self._shards = [_GradientShard(zero._build_compact_grad_partition_buffer(i)) for i in range(len(blocks))]
        zero.averaged_gradients.update(enumerate(self._shards))
        masters, gradients = zero.single_partition_of_fp32_groups, [shard.flat_partition for shard in self._shards]
        self.partitions = list(
            map(Partition, zero.bit16_groups_flat, zero.round_robin_bit16_offsets, masters, gradients)
        )
        self.communication_dtype: torch.dtype = zero.communication_data_type

        # Create the moments now. In the first update, ZeRO would map only the first group's moments to parameters.
        for master in masters:
            moments = {moment: torch.zeros_like(master) for moment in MOMENTS}
            self.adam.state[master] = {"step": torch.zeros((), device=master.device), **moments}
        zero._lazy_init_hp_params_optimizer_state()

    @property
    def loss_scale(self) -> float:
        return float(self._scaler.cur_scale)

    @property
    def can_lower_scale(self) -> bool:
        return bool(self._scaler.dynamic and self._scaler.cur_scale > self._scaler.min_scale)

    def scaler_state(self) -> dict[str, int | float]:
        """Return the loss scaler's state, which is empty unless the scale is dynamic."""
        return {field: getattr(self._scaler, field) for field in _SCALER_FIELDS} if self._scaler.dynamic else {}

    def restore_scaler(self, state: dict[str, int | float]) -> None:
        for field, first in self._first_scaler_state.items():
            setattr(self._scaler, field, state.get(field, first))

    def step(self, lr: float, scaled_norm: float) -> bool:
        """Clip the gradient, given its global norm, and update this rank's shards. Return False for a skipped step."""
        for group in self.adam.param_groups:
            group["lr"] = lr
        self._zero.scaled_global_norm = lambda: torch.tensor(scaled_norm)  # on the host, so ZeRO reads it at no cost
        self.deepspeed.step()
        self._zero.averaged_gradients.update(enumerate(self._shards))
        return bool(self.deepspeed.was_step_applied())
