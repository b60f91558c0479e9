"""`Kind` holds all that differs between kinds of task, so that other code never branches on the kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ...data.readers.records import Record
from ..examples import Example, Prediction, TaskFile
from ..files.cells import read_words_or_inputs
from ..files.columns import Columns, Table
from ..models.spec import Spec
from ..settings import FileSettings
from ..windows import Encoded, Output


@dataclass(frozen=True)
class Scored:
    scores: dict[str, float]  # the first is the main score, by which epochs and models are compared
    errors: list[float]  # how wrong each prediction is; 0 if it is right
    classes: dict[str, dict[str, float]] = field(default_factory=dict)  # per-class precision, recall, F1 and support
    confusion: tuple[list[str], list[str]] | None = None  # true and predicted labels, for the confusion matrix
    counts: dict[str, int] = field(default_factory=dict)  # `evaluate` prints these beside the scores
    details: list[Prediction] | None = None  # errors.csv shows these instead of the predictions

    @property
    def main(self) -> tuple[str, float]:
        return next(iter(self.scores.items()))

    def never_right(self) -> list[str]:
        return [label for label, row in self.classes.items() if row["support"] and not row["recall"]]


class Scale(NamedTuple):
    """Undoes the standardisation of regression targets: output = head output * factor + offset."""

    offset: float = 0.0
    factor: float = 1.0


class RawTable(NamedTuple):
    """The rows of a task file, before its columns are chosen."""

    name: str
    rows: list[Record]
    settings: FileSettings
    labelled: bool
    remembered: Mapping[str, str]  # the columns that the model was trained on, by role


@dataclass(frozen=True, kw_only=True)
class Kind:
    # Reading a file. A ValueError from `read_example` is reported with the row's line.
    label_columns: tuple[str, ...] = ()  # usual names of the label column, in lower case and without punctuation
    fallback_columns: tuple[str, ...] = ()  # names that are tried only if no column has a usual name
    input_names: tuple[str, str] = ("text", "text_pair")
    # For a kind with its own layout: it takes a file that `claims` accepts, rewrites the rows, and names their columns.
    claims: Callable[[list[Record]], bool] = lambda rows: False
    layout: Callable[[RawTable], RawTable] = lambda raw: raw
    header_names: tuple[str, ...] = ()  # further names by which its header is found, if data.task names the kind
    recognises: Callable[[Table], bool] = lambda table: False
    allows_no_label: bool = False  # whether an empty cell is a valid label
    read_example: Callable[[Record, Columns], Example]
    read_input: Callable[[Record, Columns], Example] = read_words_or_inputs  # of a row without a label
    check_examples: Callable[[Table, list[Example]], list[Example]] = lambda table, examples: examples
    # Examples with the same key stay on the same side of the train/dev split.
    split_key: Callable[[Example], tuple[str, str]] = lambda example: (example.text, example.pair or "")
    # The classes that an example shows. The dev split is stratified by them, and rare ones are repeated in training.
    classes: Callable[[Example], Iterable[str]] = lambda example: ()

    # The model is the `transformers` class AutoModel + `head`. It has one output per label, or per name in `outputs`.
    head: str = "ForSequenceClassification"
    pipeline_tag: str = "text-classification"  # the Hub's name of the task, for the model card
    peft_task: str | None = "SEQ_CLS"  # its name in peft
    problem_type: str | None = None
    outputs: tuple[str, ...] = ()
    window: int = 512  # the default of window.length
    per_token: bool = False  # whether the head has outputs for each token, and not one for the whole text
    embeds: bool = False  # whether each text is encoded alone, in one window, and pooled into a vector
    has_state: bool = False  # whether each example is a turn of a dialogue
    # Set if each text has exactly one class, whose output is named by this prefix and the class. Such a model can tell
    # that a text is out of scope, and can learn the classes that `discover` finds.
    class_prefix: str | None = None
    slots: Callable[[Spec], list[str]] | None = None  # their names, if the kind takes a schema
    # Derives Spec fields from the config of a model fine-tuned elsewhere, or returns None if it is of another kind.
    spec_of_config: Callable[[Any], dict[str, Any] | None] = lambda config: None
    logits: Callable[[Any, Tensor], Tensor] = lambda output, attention_mask: output.logits

    # Training.
    labels: Callable[[TaskFile], list[str]] = lambda file: []
    match_labels: Callable[[list[Example], Spec], list[Example]] = lambda examples, spec: examples
    # Rewrites the training examples, after the dev set has been taken. It takes the seed.
    for_training: Callable[[list[Example], int], list[Example]] = lambda examples, seed: examples
    targets: Callable[[Example, Encoded, dict[str, int]], list[Any]]  # takes the label ids; returns one per window
    target_scale: Callable[[list[Example]], Scale] = lambda examples: Scale()
    # Computes further Spec fields from the training examples and their targets.
    fit_spec: Callable[[Spec, list[Example], list[list[Any]]], dict[str, Any]] = lambda spec, examples, targets: {}
    initial_bias: Callable[[Spec], list[float]] | None = None  # of a new head
    collate: Callable[[list[Any], int], Any] = lambda targets, width: torch.tensor(targets)
    loss: Callable[[Tensor, Any], Tensor] = F.cross_entropy

    # Predicting and scoring. Without `fit_temperature`, a confidence is calibrated by Platt scaling.
    fields: dict[str, Any]  # the types of a prediction's fields, besides "confidence"
    decode: Callable[[Example, Output, Spec], Prediction]
    probabilities: Callable[[Output, Spec], NDArray[np.float64]] | None = None  # of each label, for the top k
    fit_thresholds: Callable[[Spec, Sequence[Example], Sequence[Output]], list[float]] | None = None
    fit_temperature: Callable[[Spec, Sequence[Example], Sequence[Output]], float] | None = None
    score: Callable[[Sequence[Example], Sequence[Prediction]], Scored]
    expected: Callable[[Example], object] = lambda example: example.label  # the true answer, for errors.csv

    # Corrections sent to the server. `correct` returns the example labelled with one, or raises a UserError.
    answer_field: str  # the field of a prediction that a correction replaces, or "" if the kind takes none
    answer_type: Any
    # The types of optional further fields of a correction. With any, `correct` gets a dict of all fields.
    further_answers: dict[str, Any] = field(default_factory=dict)
    correct: Callable[[Example, Any, Spec], Example]
    parse_cell: Callable[[str], Any] = str  # parses the answer cell of a review sheet
    # Names the groups that an example counts towards in the daily report.
    slices: Callable[[Example, Prediction], Iterable[str]] = lambda example, prediction: ()

    def inputs_of(self, example: Example) -> dict[str, str]:
        if example.pair is None:
            return {"text": example.text}
        return dict(zip(self.input_names, (example.text, example.pair), strict=True))

    def class_names(self, labels: Sequence[str]) -> list[str]:
        """Return the classes among a head's labels, in the order of `probabilities`."""
        prefix = self.class_prefix or ""
        return [label.removeprefix(prefix) for label in labels if label.startswith(prefix)]

    def answer_in(self, fields: Mapping[str, Any]) -> Any:
        """Return what `correct` takes, from a prediction or a correction."""
        names = (self.answer_field, *self.further_answers)
        return {name: fields.get(name) for name in names} if self.further_answers else fields.get(self.answer_field)

    def fields_of(self, answer: Any) -> dict[str, Any]:
        return dict(answer) if self.further_answers and isinstance(answer, dict) else {self.answer_field: answer}
