"""The `transformers` Trainer, set up to keep the best epoch and to resume after a kill."""

import json
import math
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_pt_utils import DistributedLengthGroupedSampler

from ...common.console import warn
from ...common.errors import UserError
from ...common.events import EventWriter
from ...common.files import new_file, sync
from ...common.lock import DirectoryLock
from ..kinds.kind import Kind, Scored
from ..models.methods import is_output_layer, unfreeze
from ..models.task_model import TaskModel
from ..settings import FinetuneSettings, default_learning_rate
from ..windows import Window, Windows

SAVE_SECONDS, PROGRESS_SECONDS = 300, 30
LOG_STEPS = 20
GROUPS = 3  # forward passes for one batch of an embedder
_COMPLETE_MARKER = "whole"  # the Trainer does not write checkpoints atomically, so this file marks complete ones
_BEST = "best.safetensors"


class Feature(NamedTuple):
    """One or more windows that go into the same batch, and the target of each."""

    windows: list[Window]
    targets: list[Any]


class Training(NamedTuple):
    settings: FinetuneSettings
    features: list[Feature]
    score_dev: Callable[[], Scored]
    work: Path
    tensorboard: Path
    lock: DirectoryLock


def train(model: TaskModel, windows: Windows, training: Training) -> int:
    """Train, load the weights of the epoch that train.keep selects, and return that epoch's number."""
    settings, device = training.settings, model.hf_model.device
    arguments = TrainingArguments(
        str(training.work),
        per_device_train_batch_size=settings.train.batch,
        num_train_epochs=settings.train.epochs,
        lr_scheduler_type="cosine",
        warmup_steps=settings.optimizer.warmup,
        bf16=settings.train.precision == "bf16",
        fp16=settings.train.precision == "fp16" and device.type == "cuda",
        use_cpu=device.type == "cpu",
        seed=settings.run.seed,
        logging_steps=LOG_STEPS,
        logging_nan_inf_filter=False,
        save_strategy="epoch",
        save_total_limit=2,
        report_to=[],
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # with several GPUs, the Trainer would multiply the batch size
    saved = _last_complete_checkpoint(training.work)
    step = int(saved.name.split("-")[1]) if saved else 0
    if saved:
        warn(f"Resuming after step {step:,}.")
    trainer = _Trainer(
        _TrainedWeights(model),
        arguments,
        partial(collate, windows, model.kind),
        training.features,
        optimizers=(_adamw(model, settings), None),
    )
    trainer.remove_callback(PrinterCallback)
    if sys.stderr.isatty():
        trainer.add_callback(_ProgressBar())
    events = EventWriter(training.tensorboard, step)
    trainer.add_callback(_Supervisor(model, training, events))
    try:
        with events.file:
            trainer.train(resume_from_checkpoint=str(saved) if saved else None)
    except torch.OutOfMemoryError as error:
        raise UserError("Out of memory. Lower train.batch or window.length, with a new --out.") from error
    model.net.eval()
    model.load_trainable(training.work / _BEST)
    return int(_best(training.work)["epoch"])


@dataclass
class Batch:
    """The Trainer leaves this on the CPU, where its lengths can be read without waiting for a GPU."""

    inputs: dict[str, Tensor]
    targets: Any

    def targets_on(self, device: torch.device) -> Any:
        return self.targets.to(device) if isinstance(self.targets, Tensor) else self.targets


def collate(windows: Windows, kind: Kind, features: Sequence[Feature]) -> dict[str, Batch]:
    inputs = windows.padded([window for feature in features for window in feature.windows])
    targets = [target for feature in features for target in feature.targets]
    return {"batch": Batch(inputs, kind.collate(targets, inputs["input_ids"].shape[1]))}


class _TrainedWeights(nn.Module):
    """Shows the Trainer only the trainable weights, so that its checkpoints leave out the frozen ones."""

    def __init__(self, model: TaskModel) -> None:
        super().__init__()
        self.task_model, self.weights = model, nn.ParameterList(model.trainable.values())

    def train(self, mode: bool = True) -> Self:
        self.task_model.net.train(mode)
        return super().train(mode)

    def forward(self, batch: Batch) -> Any:
        model = self.task_model
        outputs = self._in_groups_by_length(batch.inputs) if model.kind.embeds else model.logits(batch.inputs)
        return {"loss": model.kind.loss(outputs, batch.targets_on(outputs.device)) / model.scale.factor**2}

    def _in_groups_by_length(self, inputs: dict[str, Tensor]) -> Tensor:
        """A batch mixes short queries with long passages, so one pass over it would be mostly padding."""
        lengths = inputs["attention_mask"].sum(dim=1)
        order = lengths.argsort(stable=True)
        groups = ({name: x[rows, : lengths[rows[-1]]] for name, x in inputs.items()} for rows in order.chunk(GROUPS))
        return torch.cat(list(map(self.task_model.logits, groups)))[order.argsort()]


class _Trainer(Trainer):
    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        """Group batches by length. Unlike the default sampler, this one gives the same order after a resume."""
        features: Any = self.train_dataset
        lengths = [max(len(window.ids) for window in feature.windows) for feature in features]
        return DistributedLengthGroupedSampler(
            self.args.train_batch_size, num_replicas=1, rank=0, seed=self.args.seed, lengths=lengths
        )


class _ProgressBar(ProgressCallback):
    def on_log(self, *args: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is not None and "loss" in logs:
            self.training_bar.set_postfix(loss=f"{logs['loss']:.4f}")


class _Supervisor(TrainerCallback):
    def __init__(self, model: TaskModel, training: Training, events: EventWriter) -> None:
        self._model, self._training, self._events = model, training, events
        self._saved_at = self._printed_at = time.monotonic()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._model.spec.method.name == "unfreeze":
            unfreeze(self._model.hf_model, state.global_step / state.max_steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training.lock.require_held()
        # At the end of an epoch, leave the save to the Trainer, which does it after the epoch is scored.
        ends_epoch = not state.global_step % (state.max_steps // self._training.settings.train.epochs)
        control.should_save = not ends_epoch and time.monotonic() - self._saved_at >= SAVE_SECONDS
        if not sys.stderr.isatty() and time.monotonic() - self._printed_at >= PROGRESS_SECONDS:
            losses = [f"  loss {line['loss']:.4f}" for line in state.log_history if "loss" in line]
            warn(f"step {state.global_step}/{state.max_steps}{''.join(losses[-1:])}")
            self._printed_at = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self._events.scalars(state.global_step, logs)
        if not math.isfinite(logs.get("loss", 0)):
            step = state.global_step
            raise UserError(f"The loss is not finite at step {step}. Lower optimizer.lr, with a new --out.")

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        training, epoch, scored = self._training, round(state.epoch), self._training.score_dev()
        training.lock.require_held()
        self._events.scalars(state.global_step, {f"eval_{name}": value for name, value in scored.scores.items()})
        name, value = scored.main
        warn(f"epoch {epoch}/{training.settings.train.epochs}: dev {name} {value:.4f}")
        if training.settings.train.keep == "last" or value >= _best(training.work)["score"]:
            with new_file(training.work / _BEST) as staging:
                self._model.save_trainable(staging, {"kept": json.dumps({"epoch": epoch, "score": value})})

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = self._training.work / f"checkpoint-{state.global_step}"
        for path in folder.iterdir():
            sync(path)
        (folder / _COMPLETE_MARKER).touch()
        self._saved_at = time.monotonic()


def _best(work: Path) -> dict[str, float]:
    if not (work / _BEST).exists():
        return {"score": -math.inf}
    with safe_open(work / _BEST, "pt") as file:
        return dict(json.loads(file.metadata()["kept"]))


def _last_complete_checkpoint(work: Path) -> Path | None:
    for folder in work.glob("checkpoint-*"):
        if not (folder / _COMPLETE_MARKER).exists():
            shutil.rmtree(folder)
    return max(work.glob("checkpoint-*"), key=lambda folder: int(folder.name.split("-")[1]), default=None)


def _adamw(model: TaskModel, settings: FinetuneSettings) -> torch.optim.AdamW:
    """The output layer is newly initialised, so it has its own learning rate."""
    optimizer, groups = settings.optimizer, defaultdict(list)
    default_lr = default_learning_rate(settings.method.name, model.hf_model.config.hidden_size)
    for name, weight in model.trainable.items():
        is_output = is_output_layer(name)
        lr = optimizer.head_lr if is_output else optimizer.lr or default_lr
        groups[is_output, lr, optimizer.weight_decay if weight.ndim > 1 else 0.0].append(weight)
    ordered = [{"params": weights, "lr": lr, "weight_decay": wd} for (_, lr, wd), weights in sorted(groups.items())]
    return torch.optim.AdamW(ordered, fused=True)
