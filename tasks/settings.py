"""Settings for reading a task's files and for fine-tuning."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from ..common.card import CardSettings
from ..data.settings import MAX_LOST
from .kinds import KindName

THRESHOLD = 0.85  # a prediction with a lower confidence is deferred

MethodName = Literal["full", "unfreeze", "lora", "adapter", "prompt"]


def default_learning_rate(method: MethodName, hidden: int) -> float:
    """When the backbone itself is trained, a narrower one gets a higher learning rate."""
    full = min(5e-4, 4e-5 * (768 / hidden) ** 2)
    return {"full": full, "unfreeze": 2 * full, "lora": 1e-3, "adapter": 1e-3, "prompt": 1e-2}[method]


class _Section(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    pass


class RunSettings(_Section, frozen=True):
    seed: int = Field(0, ge=0, lt=2**31)


class FileSettings(_Section, frozen=True):
    """Overrides for what is inferred from a file. Give a column by name, or without a header by number from 1."""

    task: KindName | None = None
    text: str | None = None
    pair: str | None = None
    label: str | None = None
    negative: str | None = None
    slots: str | None = None
    time: str | None = None
    out_of_scope: str | None = None
    missing: Literal["refuse", "skip", "keep"] = "refuse"
    encoding: str = "utf-8"


class TrainingFileSettings(FileSettings, frozen=True, serialize_by_alias=True):
    max_lost: float = Field(MAX_LOST, ge=0, le=1)
    schema_: Path | None = Field(None, alias="schema")  # BaseModel has a method of that name


class WindowSettings(_Section, frozen=True):
    length: int | None = Field(None, ge=16)
    overlap: float = Field(1 / 3, ge=0, le=0.75)


class MethodSettings(_Section, frozen=True):
    name: MethodName = "full"
    rank: int = Field(8, ge=1, le=1_024)
    bottleneck: int = Field(64, ge=1, le=4_096)
    prompt_tokens: int = Field(20, ge=1, le=256)

    @property
    def is_peft(self) -> bool:
        """A parameter-efficient fine-tuning (PEFT) method keeps the backbone frozen."""
        return self.name not in ("full", "unfreeze")


class TrainSettings(_Section, frozen=True):
    epochs: int = Field(3, ge=1, le=10_000)
    batch: int = Field(32, ge=1)
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    dev_share: float = Field(0.1, gt=0, lt=1)
    out_of_scope_share: float = Field(0.1, ge=0, le=0.5)
    keep: Literal["best", "last"] = "best"


class OptimizerSettings(_Section, frozen=True):
    lr: float | None = Field(None, gt=0)
    head_lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    warmup: float = Field(0.1, ge=0, lt=1)


class AugmentSettings(_Section, frozen=True):
    share: float | None = Field(None, ge=0, le=1)
    typos: float = Field(0.15, ge=0, le=1)
    homophones: float = Field(0, ge=0, le=1)
    synonyms: Path | None = None
    slot_values: float = Field(0, ge=0, le=10)
    paraphrases: Path | None = None

    @model_validator(mode="after")
    def _require_copies(self) -> Self:
        if self.homophones and self.share is None:
            raise ValueError("augment.homophones changes the copies that augment.share makes, so set that too")
        return self


class ReadingSettings(_Section, frozen=True):
    data: FileSettings = FileSettings()


class FinetuneSettings(ReadingSettings, frozen=True):
    data: TrainingFileSettings = TrainingFileSettings()
    run: RunSettings = RunSettings()
    window: WindowSettings = WindowSettings()
    method: MethodSettings = MethodSettings()
    train: TrainSettings = TrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    augment: AugmentSettings = AugmentSettings()
    card: CardSettings = CardSettings()
