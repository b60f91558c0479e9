"""Convert training state between ZeRO's flat partitions and the unsharded tensors of a checkpoint."""

from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_fp32_param,
    safe_set_full_optimizer_state,
)
from torch import Tensor

from ...model.heads import seeded_model
from ..checkpoint.format import MOMENTS, WEIGHTS, Checkpoint
from ..checkpoint.progress import Progress
from ..runtime.health import require_same_weights
from .engine import Engine


def gather_parts(engine: Engine) -> dict[str, dict[str, Tensor]]:
    """Gather the fp32 master weights and Adam's moments. Every rank must call this, but only rank 0 gets tensors."""
    engine.exchange.finish()
    partitions = engine.zero.partitions
    require_same_weights([part.weights for part in partitions], [part.master for part in partitions], engine.ranks)
    parts: dict[str, dict[str, Tensor]] = {part: {} for part in (WEIGHTS, *MOMENTS)}
    for part, tensors in parts.items():
        for name, parameter in engine.model.named_parameters():
            if part == WEIGHTS:
                whole = safe_get_full_fp32_param(parameter) if parameter.requires_grad else parameter.float()
            elif parameter.requires_grad:
                whole = safe_get_full_optimizer_state(parameter, part)
            else:
                continue
            if engine.ranks.is_leader:
                tensors[name] = whole.detach().cpu()
    return parts


def restore(engine: Engine, checkpoint: Checkpoint | None) -> Progress:
    """Load a checkpoint saved by any number of ranks. If `checkpoint` is None, initialise the weights from the seed."""
    engine.exchange.finish()
    if checkpoint:
        record = checkpoint.record()
        weights, progress, scaler = checkpoint.tensors(WEIGHTS), record.progress, record.loss_scaler
    else:
        initial = seeded_model(engine.model.settings, engine.model.vocab_size, engine.settings.seed)
        weights, progress, scaler = initial.state_dict(), Progress(), {}
    trained = {name: parameter for name, parameter in engine.model.named_parameters() if parameter.requires_grad}
    engine.model.load_state_dict(weights)
    for name, parameter in trained.items():
        safe_set_full_fp32_param(parameter, weights[name])

    for state in engine.zero.adam.state.values():
        state["step"].fill_(progress.step - progress.skipped_steps)
        for moment in MOMENTS:
            state[moment].zero_()
    if checkpoint:
        for moment in MOMENTS:
            for name, whole in checkpoint.tensors(moment).items():
                if name in trained:  # a branch may drop the pair task, which freezes its head
                    safe_set_full_optimizer_state(trained[name], whole, moment)

    engine.zero.restore_scaler(scaler)
    return progress
