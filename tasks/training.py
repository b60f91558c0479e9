"""The `transformers` Trainer, set up to keep the best epoch and to resume after a kill."""

import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.integrations.integration_utils import TensorBoardCallback
from transformers.trainer_pt_utils import DistributedLengthGroupedSampler

from ..data.errors import UserError
from ..data.files import new_file, sync
from .methods import unfreeze
from .scores import Scored
from .settings import FinetuneSettings, usual_rate
from .targets import Lesson, collate, loss_of
from .task_model import TaskModel
from .windows import Windows

SAVE_SECONDS, TELL_SECONDS = 300, 30
LOG_STEPS = 20
_WHOLE = "whole"  # the Trainer's checkpoints are written in place, so each is marked when it is complete
_BEST = "best.safetensors"


class Course(NamedTuple):
    settings: FinetuneSettings
    lessons: list[Lesson]
    score_dev: Callable[[], Scored]
    work: Path
    tensorboard: Path
    say: Callable[[str], None]


def train(model: TaskModel, windows: Windows, course: Course) -> int:
    """Leaves the weights of the epoch to keep in the model, and returns its number."""
    settings, device = course.settings, model.stock.device
    arguments = TrainingArguments(
        str(course.work),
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
        dataloader_pin_memory=device.type == "cuda",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # with more, the Trainer would multiply the batch
    saved = _last_whole_checkpoint(course.work)
    step = int(saved.name.split("-")[1]) if saved else 0
    if saved:
        course.say(f"Resuming after step {step:,}.")
    trainer = _Trainer(
        _Student(model),
        arguments,
        partial(collate, windows, model.spec.kind),
        course.lessons,
        optimizers=(_adamw(model, settings), None),
    )
    trainer.remove_callback(PrinterCallback)
    if sys.stderr.isatty():
        trainer.add_callback(_Bar())
    trainer.add_callback(TensorBoardCallback(SummaryWriter(os.fspath(course.tensorboard), purge_step=step + 1)))
    trainer.add_callback(_Supervisor(model, course, trainer))
    try:
        trainer.train(resume_from_checkpoint=str(saved) if saved else None)
    except torch.OutOfMemoryError as error:
        raise UserError("Out of memory. Lower train.batch or window.length, with a new --out.") from error
    model.net.eval()
    model.load_own(course.work / _BEST)
    return int(_best(course.work)["epoch"])


class _Student(nn.Module):
    """To the Trainer, the model is its trained weights alone. So checkpoints hold no frozen ones."""

    def __init__(self, model: TaskModel) -> None:
        super().__init__()
        self.task_model, self.weights = model, nn.ParameterList(model.own.values())

    def train(self, mode: bool = True) -> Self:
        self.task_model.net.train(mode)
        return super().train(mode)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Any:
        inputs = {"input_ids": input_ids, "token_type_ids": token_type_ids, "attention_mask": attention_mask}
        model = self.task_model
        return {"loss": loss_of(model.spec.kind, model.logits(inputs), labels) / model.units.one**2}


class _Trainer(Trainer):
    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        """Batches of like lengths. Unlike the usual sampler, this one has the same order after a resume."""
        lessons: Any = self.train_dataset
        lengths = [len(lesson.window.ids) for lesson in lessons]
        return DistributedLengthGroupedSampler(
            self.args.train_batch_size, num_replicas=1, rank=0, seed=self.args.seed, lengths=lengths
        )


class _Bar(ProgressCallback):
    def on_log(self, *args: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is not None and "loss" in logs:
            self.training_bar.set_postfix(loss=f"{logs['loss']:.4f}")


class _Supervisor(TrainerCallback):
    def __init__(self, model: TaskModel, course: Course, trainer: Trainer) -> None:
        self._model, self._course, self._trainer = model, course, trainer
        self._saved_at = self._told_at = time.monotonic()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._model.spec.method.name == "unfreeze":
            unfreeze(self._model.stock, state.global_step / state.max_steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # An epoch's last step is saved only after it is scored.
        ends_epoch = not state.global_step % (state.max_steps // self._course.settings.train.epochs)
        control.should_save = not ends_epoch and time.monotonic() - self._saved_at >= SAVE_SECONDS
        if not sys.stderr.isatty() and time.monotonic() - self._told_at >= TELL_SECONDS:
            losses = [f"  loss {line['loss']:.4f}" for line in state.log_history if "loss" in line]
            self._course.say(f"step {state.global_step}/{state.max_steps}{''.join(losses[-1:])}")
            self._told_at = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise UserError(
                f"The loss is not finite at step {state.global_step}. Lower optimizer.lr, with a new --out."
            )

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        course, epoch, scored = self._course, round(state.epoch), self._course.score_dev()
        self._trainer.log({f"eval_{name}": value for name, value in scored.scores.items()})
        name, value = scored.main
        course.say(f"epoch {epoch}/{course.settings.train.epochs}: dev {name} {value:.4f}")
        if course.settings.train.keep == "last" or value >= _best(course.work)["score"]:
            with new_file(course.work / _BEST) as staging:
                self._model.save_own(staging, {"kept": json.dumps({"epoch": epoch, "score": value})})

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = self._course.work / f"checkpoint-{state.global_step}"
        for path in folder.iterdir():
            sync(path)
        (folder / _WHOLE).touch()
        self._saved_at = time.monotonic()


def _best(work: Path) -> dict[str, float]:
    if not (work / _BEST).exists():
        return {"score": -math.inf}
    with safe_open(work / _BEST, "pt") as file:
        return dict(json.loads(file.metadata()["kept"]))


def _last_whole_checkpoint(work: Path) -> Path | None:
    for folder in work.glob("checkpoint-*"):
        if not (folder / _WHOLE).exists():
            shutil.rmtree(folder)
    return max(work.glob("checkpoint-*"), key=lambda folder: int(folder.name.split("-")[1]), default=None)


def _adamw(model: TaskModel, settings: FinetuneSettings) -> torch.optim.AdamW:
    """The last layer starts from nothing, and has a rate of its own."""
    optimizer, groups = settings.optimizer, []
    usual = usual_rate(settings.method.name, model.stock.config.hidden_size)
    for name, weight in model.own.items():
        last = bool({"classifier", "qa_outputs"} & {*name.split(".")}) and ".dense." not in name
        rate = optimizer.head_lr if last else optimizer.lr or usual
        groups.append(((last, rate, optimizer.weight_decay if weight.ndim > 1 else 0.0), weight))
    kinds = sorted({kind for kind, _ in groups})
    return torch.optim.AdamW(
        [
            {"params": [weight for own, weight in groups if own == kind], "lr": kind[1], "weight_decay": kind[2]}
            for kind in kinds
        ],
        fused=True,
    )
