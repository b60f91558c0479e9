"""The `Spec`, stored as task.json: everything besides the weights that is needed to use a fine-tuned model."""

from pathlib import Path

from pydantic import BaseModel, Field

from ...common.files import checksum
from ...common.hashing import key
from ..kinds import KindName
from ..settings import MethodSettings
from ..slots.schema import Schema

FORMAT_VERSION = 3
SPEC = "task.json"
OWN_WEIGHTS = "own_weights.safetensors"  # bottleneck adapters, and in format 1 the weights of any PEFT method
ADAPTER_CONFIG = "adapter_config.json"  # marks a folder in peft's format
MODULES = "modules.json"  # marks a folder of sentence-transformers
PLAN = "finetune.json"  # written when a fine-tuning starts, whereas SPEC is written when it ends
LONGEST_ANSWER = 30


class Backbone(BaseModel, frozen=True):
    name: str
    revision: str | None
    fingerprint: str  # empty for an adapter that was made elsewhere, until its backbone is loaded


class Scope(BaseModel, frozen=True):
    """How a text's distance from the training texts enters its confidence."""

    fingerprint: str  # of the training texts' vectors
    share: float  # the expected fraction of the inputs that are out of scope
    mean: float  # of the dev set's distances
    spread: float  # their standard deviation
    separation: float  # by how many of those a text that is out of scope is expected to lie farther out
    weight: float = 0.0  # of the standardised distance, in the log-odds that an answer in scope is right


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
    may_abstain: bool = False  # its training data had unanswerable questions, or is unknown
    whole_markers: bool = False  # a special token such as [E1] in a text is one token; version 0.1.0 split it
    splits_words: bool = False  # its training data had entities that begin or end inside a word
    prefix: str = ""  # an embedder puts this before each text
    lowercase: bool = False  # an embedder lower-cases each text, whatever its tokenizer does
    columns: dict[str, str] = {}  # the training file's column for each role
    method: MethodSettings = MethodSettings()
    backbone: Backbone | None = None  # set only for a PEFT model
    temperature: float = 1.0
    thresholds: list[float] = []  # the probability from which each label is given, if a text may have several
    platt: tuple[float, float] = (1.0, 0.0)  # slope and shift of the confidence's log-odds
    scope: Scope | None = None
    out_of_scope: str | None = None  # the class that holds examples of texts which are out of scope
    dev_outputs: list[float] = []  # the reference for the drift test: dev confidences, or a regression's values
    slot_schema: Schema | None = None  # stored in its own file, which the user may edit
    inferred: bool = Field(False, exclude=True)  # the model was fine-tuned elsewhere, and has no task.json


def weights_identity(name: str) -> str:
    """Return a hash of the weight files, which does not depend on their folder. For a Hub model, return its name."""
    files = sorted(Path(name).glob("*.safetensors")) or sorted(Path(name).glob("pytorch_model*.bin"))
    return f"{key(*map(checksum, files)):016x}" if files else name
