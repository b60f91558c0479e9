"""task.json: what a fine-tuned model does, besides its weights."""

from pathlib import Path

from pydantic import BaseModel

from ...common.files import checksum
from ...common.hashing import key
from ..kinds import KindName
from ..settings import MethodSettings

FORMAT_VERSION = 1
SPEC = "task.json"
OWN_WEIGHTS = "own_weights.safetensors"  # of a light method
PLAN = "finetune.json"  # there from the start of a fine-tuning, while SPEC comes last
LONGEST_ANSWER = 30


class Backbone(BaseModel, frozen=True):
    name: str
    revision: str | None
    fingerprint: str


class Spec(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: KindName
    pairs: bool | None = None  # None for a model from elsewhere, which does not say
    labels: list[str] = []
    numbered: bool = False  # the labels' order has a meaning, so a file may give their numbers
    shares: list[float] = []  # of each class among the training windows
    window: int
    overlap: float
    longest_answer: int = LONGEST_ANSWER  # in tokens
    may_abstain: bool = False  # it has met questions without an answer
    method: MethodSettings = MethodSettings()
    backbone: Backbone | None = None  # of a light method
    temperature: float = 1.0
    platt: tuple[float, float] = (1.0, 0.0)  # slope and shift of the confidence's log-odds
    dev_outputs: list[float] = []  # confidences, or a regression's values: what drift is measured against


def weights_identity(name: str) -> str:
    """The same for the same weights, wherever their folder is. A Hub name stands for itself."""
    files = sorted(Path(name).glob("*.safetensors"))
    return f"{key(*map(checksum, files)):016x}" if files else name
