"""Build the model that a fine-tuning starts from, and keep what an earlier fine-tuning has taught it."""

import torch

from ...common.console import listed, warn
from ...common.errors import UserError
from ..examples import TaskFile
from ..kinds import get_kind
from ..kinds.labels import label_key
from ..models.adapters import SavedAdapter
from ..models.finding import find_spec, with_schema
from ..models.opening import new_task_model, open_task_model
from ..models.spec import Spec
from ..models.task_model import TaskModel
from ..settings import FinetuneSettings, MethodSettings
from ..slots.schema import read_schema


def starting_model(
    name: str, backbone: str | None, file: TaskFile, settings: FinetuneSettings, device: torch.device
) -> tuple[TaskModel, list[str] | None]:
    """Return the model, and the labels that are new to its head, or None if the whole head is new to this task."""
    assert file.kind is not None
    kind, old = get_kind(file.kind), find_spec(name, backbone)
    labels = kind.labels(file)
    if kind.embeds and settings.method.name in ("adapter", "prompt"):
        raise UserError(
            "sentence-transformers could not open such an embedder. Use method.name=full, unfreeze or lora."
        )
    known = {*map(label_key, old.labels if old else ())}
    new = [label for label in labels if label_key(label) not in known]
    trained = old if old and old.kind == file.kind and (len(new) < len(labels) or not labels) else None
    if trained and 2 * len(new) <= len(labels):  # the same task, of which a file need not show every label
        in_file, labels = {*map(label_key, labels)}, [*trained.labels, *new]
        if absent := [label for label in labels if label_key(label) not in in_file]:
            warn(f"The model keeps labels that the file lacks, but may unlearn them: {listed(absent)}.")
    if len(labels) == 1 and not kind.allows_no_label:
        raise UserError(f"Every row has the label {labels[0]}, so there is nothing to learn. Check data.label.")
    spec = Spec(
        kind=file.kind,
        pairs=None if kind.embeds else file.pairs,
        labels=trained.labels if trained else labels,
        numbered=trained.numbered if trained and labels == trained.labels else labels == list(file.classes) != [],
        window=settings.window.length or 0,
        overlap=settings.window.overlap,
        whole_markers=old.whole_markers if old else True,
        may_abstain=bool(trained and trained.may_abstain),
        splits_words=bool(trained and trained.splits_words),
        out_of_scope=trained.out_of_scope if trained and trained.out_of_scope in kind.class_names(labels) else None,
        columns=dict(file.columns),
        method=settings.method,
    )
    if not (old and old.backbone):
        model = new_task_model(name, spec, device)
    elif old.inferred and SavedAdapter(name).changes_the_backbone:
        raise UserError(
            f"{name} also changes its backbone's weights. Merge it with `bertforge export`, and start from that."
        )
    elif trained and _asks_for(settings.method, old.method):
        kept = {"backbone": old.backbone, "method": old.method, "window": spec.window or old.window}
        model = open_task_model(name, device, backbone, spec=spec.model_copy(update=kept))
    else:
        raise UserError(
            f"{name} holds weights of method.name={old.method.name}, and can be trained further only with the "
            f"same method and task. Start from its backbone, {old.backbone.name}."
        )
    if labels != model.spec.labels:
        warn(f"{len(labels) - len(new):,} known labels keep their weights. New: {listed(new)}.")
        model.relabel(labels)
    if path := settings.data.schema_:
        model.spec = with_schema(model.spec, read_schema(path.expanduser()))
    elif trained and trained.slot_schema:
        model.spec = with_schema(model.spec, trained.slot_schema)
    if model.pooling:
        model.pooling.normalize()
    return model, new if trained else None


def _asks_for(asked: MethodSettings, saved: MethodSettings) -> bool:
    return all(getattr(asked, name) == getattr(saved, name) for name in {"name", *asked.model_fields_set})
