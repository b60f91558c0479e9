"""The `Spec`, stored as task.json: everything besides the weights that is needed to use a fine-tuned model."""

from pathlib import Path

from pydantic import BaseModel

from ...common.files import checksum
from ...common.hashing import key
from ..kinds import KindName
from ..settings import MethodSettings

FORMAT_VERSION = 1
SPEC = "task.json"
OWN_WEIGHTS = "own_weights.safetensors"  # the weights that a parameter-efficient (PEFT) method trains
PLAN = "finetune.json"  # written when a fine-tuning starts, whereas SPEC is written when it ends
LONGEST_ANSWER = 30


class Backbone(BaseModel, frozen=True):
    name: str
    revision: str | None
    fingerprint: str


class Spec(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: KindName
    pairs: bool | None = None  # whether it takes two texts; None if unknown, as for a model fine-tuned elsewhere
    labels: list[str] = []
    numbered: bool = False  # the labels' order has a meaning, so a file may give their indices
    shares: list[float] = []  # class priors: each class's fraction of the training windows
    window: int
    overlap: float
    longest_answer: int = LONGEST_ANSWER  # in tokens
    may_abstain: bool = False  # its training data had unanswerable questions
    whole_markers: bool = False  # a special token such as [E1] in a text is one token; version 0.1.0 split it
    method: MethodSettings = MethodSettings()
    backbone: Backbone | None = None  # set only for a PEFT model
    temperature: float = 1.0
    platt: tuple[float, float] = (1.0, 0.0)  # slope and shift of the confidence's log-odds
    dev_outputs: list[float] = []  # the reference for the drift test: dev confidences, or a regression's values


def weights_identity(name: str) -> str:
    """Return a hash of the weight files, which does not depend on their folder. For a Hub model, return its name."""
    files = sorted(Path(name).glob("*.safetensors")) or sorted(Path(name).glob("pytorch_model*.bin"))
    return f"{key(*map(checksum, files)):016x}" if files else name
