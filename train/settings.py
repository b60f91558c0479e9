"""All settings of a run. Those of the model and the data belong to their packages."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, PositiveInt, field_validator, model_validator

from ..data.settings import HELD_OUT_ROWS, DataSettings
from ..model.settings import Checkpointing, ModelSettings

Precision = Literal["bf16", "fp16", "fp32"]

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
    def _the_batch_grows(self) -> Self:
        if self.first_batch and self.first_batch > self.global_batch:
            raise ValueError(
                f"train.first_batch={self.first_batch} is above train.global_batch={self.global_batch}. "
                "Lower it, or set train.first_batch=null for a constant batch"
            )
        return self


class OptimizerSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    lr: float = Field(5e-4, gt=0)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.98, ge=0, lt=1)
    eps: float = Field(1e-6, gt=0)
    weight_decay: float = Field(0.02, ge=0)
    clip: float = Field(1.0, ge=0)


class ScheduleSettings(BaseModel, extra="forbid", frozen=True):
    """Lengths are shares of train.steps, and `final` is a share of optimizer.lr."""

    kind: Literal["linear", "cosine", "constant_then_decay"] = "linear"
    warmup: float = Field(0.06, ge=0, le=1)
    decay: float = Field(0.2, ge=0, le=1)
    final: float = Field(0.02, ge=0, le=1)


class PhaseSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """A later part of the run. With no share of train.steps there is none."""

    share: float = Field(0.0, ge=0, lt=1)
    seq_len: int | None = Field(None, ge=8)
    global_batch: int | None = Field(None, ge=1, le=2**20)
    lr: float | None = Field(None, gt=0)


class Phase(NamedTuple):
    number: int
    steps: range
    seq_len: int
    global_batch: int
    lr: float | None  # None goes on with the schedule of the phase before

    def setting(self, key: Literal["seq_len", "global_batch"]) -> str:
        """The key with its value, as the user would set it."""
        section = f"phase{self.number}" if self.number > 1 else "data" if key == "seq_len" else "train"
        return f"{section}.{key}={getattr(self, key)}"


class CheckpointSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(0, ge=0)
    minutes: float = Field(30, ge=0)
    keep: int = Field(3, ge=1)
    keep_every: int = Field(0, ge=0)


class DivergenceSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    patience: int = Field(10, ge=1)
    spike: float = Field(0.0, ge=0)
    rollbacks: int = Field(3, ge=0)


class EvalSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(1_000, ge=0)
    rows: int = Field(HELD_OUT_ROWS, ge=0)


class LogSettings(BaseModel, extra="forbid", frozen=True):
    every: int = Field(10, ge=1)


class Settings(BaseModel, extra="forbid", frozen=True):
    run: RunSettings
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    phase2: PhaseSettings = PhaseSettings()
    phase3: PhaseSettings = PhaseSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    divergence: DivergenceSettings = DivergenceSettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _rows_fit_the_positions(self) -> Self:
        if self.phase2.share + self.phase3.share >= 1:
            raise ValueError("phase2.share and phase3.share leave no steps for the first phase. Lower them")
        for phase in self.phases():
            if phase.seq_len > self.model.max_positions:
                raise ValueError(
                    f"{phase.setting('seq_len')} is longer than the model's {self.model.max_positions} "
                    f"positions. Lower it, or set model.max_positions={phase.seq_len}"
                )
        return self

    @model_validator(mode="after")
    def _there_is_work(self) -> Self:
        if not self.train.steps and not self.model.init_from:
            raise ValueError("train.steps=0 only converts a model. Raise it, or name one with model.init_from")
        return self

    @model_validator(mode="after")
    def _pairs_have_a_head(self) -> Self:
        if self.data.pair_task != "none" and not (self.model.has_pair_head and self.model.segments > 1):
            raise ValueError(
                f"This model.arch={self.model.arch} has no segments and no head for "
                f"data.pair_task={self.data.pair_task}. "
                "Set model.arch=bert or preln, or data.pair_task=none"
            )
        return self

    def phases(self) -> list[Phase]:
        """The first, and each later one that has a step."""
        total, later = self.train.steps, (self.phase2, self.phase3)
        shares_left = [sum(phase.share for phase in later[index:]) for index in range(len(later) + 1)]
        ends = [max(min(1, total), total - round(share * total)) for share in shares_left]
        phases = [Phase(1, range(1, ends[0] + 1), self.data.seq_len, self.train.global_batch, self.optimizer.lr)]
        for index, given in enumerate(later):
            if steps := range(ends[index] + 1, ends[index + 1] + 1):
                before = phases[-1]
                seq_len = given.seq_len or before.seq_len
                as_many_tokens = max(1, before.global_batch * before.seq_len // seq_len)
                phases.append(Phase(index + 2, steps, seq_len, given.global_batch or as_many_tokens, given.lr))
        return phases

    def phase_at(self, step: int) -> Phase:
        """Step 0 counts as the first phase's, and a step past the end as the last one's."""
        phases = self.phases()
        return next((phase for phase in phases if step < phase.steps.stop), phases[-1])

    def data_at(self, step: int) -> DataSettings:
        return self.data.model_copy(update={"seq_len": self.phase_at(step).seq_len})

    def rows_at(self, seq_len: int, micro_batch: int) -> int:
        """`micro_batch` counts rows of the first phase. Longer rows go in no more tokens at a time."""
        return max(1, micro_batch * self.data.seq_len // max(seq_len, self.data.seq_len))

    def flat(self) -> dict[str, Any]:
        sections = self.model_dump(mode="json")
        return {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}


# They decide how the work is done or watched, and not what is learned. The corpus is compared by content.
_FREE_ON_RESUME = (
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
)


def differences(before: Settings, now: Settings) -> dict[str, tuple[Any, Any]]:
    old, new = before.flat(), now.flat()
    return {key: (old[key], new[key]) for key in new if old[key] != new[key]}


def alterations(before: Settings, now: Settings) -> dict[str, tuple[Any, Any]]:
    """The differences that make it another run."""
    return {key: change for key, change in differences(before, now).items() if not key.startswith(_FREE_ON_RESUME)}


def falls_on(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
