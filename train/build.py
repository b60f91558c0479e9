"""Build the model, the losses and the engine from the settings of a run."""

from ..common.gpus import Precision
from ..model.heads import PretrainingModel, seeded_model
from .engine.engine import Engine, EngineSettings
from .objectives import OBJECTIVES
from .objectives.distillation import distillation_losses
from .objectives.losses import Losses
from .runtime.ranks import Ranks
from .settings import Settings


def new_model(settings: Settings, vocab_size: int) -> PretrainingModel:
    model = seeded_model(settings.model, vocab_size, settings.run.seed)
    model.encoder.gradient_checkpointing = settings.train.gradient_checkpointing
    if model.pair is not None and settings.data.pair_task == "none":
        model.pair.requires_grad_(False)  # no loss reaches this head, but weight decay would still shrink it
    return model


def losses_of(settings: Settings, teacher: PretrainingModel | None = None) -> Losses:
    losses = {name: loss for objective in OBJECTIVES for name, loss in objective(settings).items()}
    return losses | (distillation_losses(settings.distill, teacher) if teacher else {})


def new_engine(
    model: PretrainingModel,
    settings: Settings,
    precision: Precision,
    ranks: Ranks,
    micro_batch: int,
    teacher: PretrainingModel | None = None,
) -> Engine:
    sections = EngineSettings(settings.train, settings.optimizer, settings.schedules, settings.run.seed)
    losses = {name: loss for name, loss in losses_of(settings, teacher).items() if loss.in_training}
    return Engine(model, losses, sections, precision, ranks, micro_batch)
