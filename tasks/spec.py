"""task.json: what a fine-tuned model does, besides its weights."""

from pydantic import BaseModel

from .settings import Kind, MethodSettings

FORMAT_VERSION = 1
SPEC = "task.json"
OWN_WEIGHTS = "own_weights.safetensors"  # of a light method
PLAN = "finetune.json"  # there from the start of a fine-tuning, while SPEC comes last
LONGEST_ANSWER = 30
HEADS: dict[Kind, str] = {
    "classification": "ForSequenceClassification",
    "regression": "ForSequenceClassification",
    "tagging": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
}


class Backbone(BaseModel, frozen=True):
    name: str
    revision: str | None
    fingerprint: str


class Spec(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: Kind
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
