"""The settings of a pretraining run. The `model` and `data` sections are defined in their own packages."""

from bisect import bisect_left
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveInt, field_validator, model_validator

from ..common.card import CardSettings
from ..common.gpus import Precision
from ..data.settings import HELD_OUT_ROWS, DataSettings
from ..model.settings import Checkpointing, ModelSettings
from .schedule import Phase, Schedules, ScheduleSettings

STALL_MINUTES = 15.0


class RunSettings(BaseModel, extra="forbid", frozen=True, serialize_by_alias=True):
    dir: Path
    seed: int = 0
    origin: str | None = Field(None, alias="from")


class TrainSettings(BaseModel, extra="forbid", frozen=True):
    steps: int = Field(70_000, ge=0)
    global_batch: int = Field(4_096, ge=1, le=2**20)
    first_batch: int | None = Field(None, ge=1)
    batch_ramp: float = Field(0.1, gt=0, le=1)
    micro_batch: PositiveInt | Literal["auto"] = "auto"
    precision: Literal["auto", Precision] = "auto"
    gradient_checkpointing: Checkpointing = "none"
    compile: bool | Literal["auto"] = "auto"
    flash_attention: bool = True
    profile: bool = False
    deepspeed_config: Path | None = None
    stall_minutes: float = Field(STALL_MINUTES, gt=0, le=1_440)

    @field_validator("gradient_checkpointing", mode="before")
    @classmethod
    def _true_is_full(cls, value: object) -> object:
        return {"true": "full", "false": "none"}.get(str(value).lower(), value)

    @model_validator(mode="after")
    def _check_batch_ramp(self) -> Self:
        if self.first_batch and self.first_batch > self.global_batch:
            raise ValueError(
                f"train.first_batch={self.first_batch} is above train.global_batch={self.global_batch}. "
                "Lower it, or set train.first_batch=null for a constant batch"
            )
        return self

    def compiles_on(self, device_type: str) -> bool:
        return device_type == "cuda" if self.compile == "auto" else self.compile


class OptimizerSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    lr: float = Field(5e-4, gt=0)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.98, ge=0, lt=1)
    eps: float = Field(1e-6, gt=0)
    weight_decay: float = Field(0.02, ge=0)
    clip: float = Field(1.0, ge=0)


class PhaseSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """An optional later phase of the run. `share` is its fraction of train.steps, and 0 turns the phase off."""

    share: float = Field(0.0, ge=0, lt=1)
    seq_len: int | None = Field(None, ge=8)
    global_batch: int | None = Field(None, ge=1, le=2**20)
    lr: float | None = Field(None, gt=0)


class DistillSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    teacher: str | None = None
    weight: float = Field(1.0, gt=0)
    temperature: float = Field(2.0, gt=0)

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        if not self.teacher and self.model_dump(exclude_defaults=True):
            raise ValueError("distill.weight and distill.temperature need a teacher. Name one in distill.teacher")
        return self


class CheckpointSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(0, ge=0)
    minutes: float = Field(30, ge=0)
    keep: int = Field(3, ge=1)
    keep_every: int = Field(0, ge=0)


class DivergenceSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    patience: int = Field(10, ge=1)
    rise: float = Field(0.75, ge=0)
    spike: float = Field(0.0, ge=0)
    rollbacks: int = Field(3, ge=0)


class EvalSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(1_000, ge=0)
    rows: int = Field(HELD_OUT_ROWS, ge=0)
    probe: str | None = None


class LogSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(10, ge=1)


class Provenance(BaseModel, frozen=True):
    """Where a run's settings came from. It tells a change by the user from a change of a shipped recipe or default."""

    shipped_recipe: str | None = None
    given: list[str] = []  # the names that the command or the user's own YAML sets
    remarks: list[str] = Field([], exclude=True)  # where the run departs from its recipe


class Settings(BaseModel, extra="forbid", frozen=True):
    run: RunSettings
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    phase2: PhaseSettings = PhaseSettings()
    phase3: PhaseSettings = PhaseSettings()
    distill: DistillSettings = DistillSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    divergence: DivergenceSettings = DivergenceSettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()
    card: CardSettings = CardSettings()
    provenance: Provenance = Field(Provenance(), exclude=True)
    teacher: ModelSettings | None = Field(None, exclude=True)  # the shape of distill.teacher, for the estimates

    @model_validator(mode="after")
    def _check_phases(self) -> Self:
        if self.phase2.share + self.phase3.share >= 1:
            raise ValueError("phase2.share and phase3.share leave no steps for the first phase. Lower them")
        for phase in self.schedules.phases:
            if phase.seq_len > self.model.max_positions:
                raise ValueError(
                    f"{phase.setting('seq_len')} is longer than the model's {self.model.max_positions} "
                    f"positions. Lower it, or set model.max_positions={phase.seq_len}"
                )
        return self

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if not self.train.steps and not self.model.init_from:
            raise ValueError("train.steps=0 only converts a model. Raise it, or name one with model.init_from")
        return self

    @model_validator(mode="after")
    def _check_pair_task(self) -> Self:
        if self.data.pair_task != "none" and not (self.model.has_pair_head and self.model.segments > 1):
            raise ValueError(
                f"This model.arch={self.model.arch} has no segments and no head for "
                f"data.pair_task={self.data.pair_task}. "
                "Set model.arch=bert or preln, or data.pair_task=none"
            )
        return self

    @property
    def schedules(self) -> Schedules:
        return self.schedules_over(self.train.steps)

    def steps_for(self, tokens: int) -> int:
        """Return the smallest train.steps with which the run sees at least `tokens` tokens."""
        return bisect_left(
            range(tokens + 1), tokens, key=lambda steps: self.schedules_over(steps).tokens_through(steps)
        )

    def schedules_over(self, total: int) -> Schedules:
        data, train, later = self.data, self.train, (self.phase2, self.phase3)
        fractions_left = [sum(phase.share for phase in later[index:]) for index in range(len(later) + 1)]
        ends = [max(min(1, total), total - round(fraction * total)) for fraction in fractions_left]
        phases = [Phase(1, range(1, ends[0] + 1), data.seq_len, train.global_batch, self.optimizer.lr)]
        for index, given in enumerate(later):
            if steps := range(ends[index] + 1, ends[index + 1] + 1):
                before = phases[-1]
                seq_len = given.seq_len or before.seq_len
                same_tokens_batch = max(1, before.global_batch * before.seq_len // seq_len)
                phases.append(Phase(index + 2, steps, seq_len, given.global_batch or same_tokens_batch, given.lr))
        mask_rates = data.mask_rate, data.final_mask_rate
        return Schedules(total, tuple(phases), self.schedule, *mask_rates, train.first_batch, train.batch_ramp)


# These may change on a resume, since they do not affect what is learned. The corpus is compared by its content.
FREE_ON_RESUME = (
    "run.dir",
    "data.corpus",
    "data.workers",
    "train.micro_batch",
    "train.precision",
    "train.gradient_checkpointing",
    "train.compile",
    "train.flash_attention",
    "train.profile",
    "train.deepspeed_config",
    "train.stall_minutes",
    "checkpoint.",
    "divergence.",
    "eval.",
    "log.",
    "card.",
)
