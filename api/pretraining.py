"""Pretrain, and export the result."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.console import say
from ..common.errors import UserError
from ..common.files import local_path
from ..common.lock import DirectoryLock
from ..common.settings import Overrides
from ..data.stream.mixture import Mixture, open_mixture
from ..recipes.loader import load_settings
from ..tasks.models.spec import ADAPTER_CONFIG, SPEC
from ..train.runtime import reports, watchdog
from ..train.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from ..train.checkpoint.teacher import Teacher
    from ..train.runtime.ranks import Ranks


def pretrain(
    recipe: str | Path, settings: Overrides = (), *, ranks: int | None = None, as_command: bool = False
) -> Path:
    """Train on this machine, or resume, and return the run directory.

    The ranks are child processes. With `as_command`, this process may be a rank itself, and it exits at the end.
    """
    resolved = load_settings(str(recipe), settings)
    open_mixture(resolved.data.corpus)  # if it is missing, say so before the slow imports
    from ..train.checkpoint.run_dir import RunDir
    from ..train.runtime.launch import launch, spawn_ranks

    if (launch if as_command else spawn_ranks)(partial(run_rank, resolved), ranks, resolved.train.stall_minutes):
        raise UserError("Pretraining failed, for the reason that is printed above.")
    run = RunDir(resolved.run.dir)
    if run.exported_step() != run.model_step(resolved.train.steps):
        raise KeyboardInterrupt  # a signal has stopped the run, so the caller must not go on to use it
    return resolved.run.dir


def run_rank(settings: Settings, ranks: "Ranks") -> bool:
    """What each rank does: train, and export at the end. Returns whether the run is finished."""
    from ..hub.probe import open_probe
    from ..train.checkpoint.resume import Importer
    from ..train.job import run_job  # this imports DeepSpeed, which must come after the choice of device

    if ranks.is_leader:
        reports.run_begins(settings.run.dir)
    with closing(DirectoryLock(settings.run.dir)) as lock:
        probe = ranks.from_leader(partial(open_probe, settings)) if settings.eval.probe else None
        step = run_job(settings, ranks, lock, Importer(_first_weights, _teacher), probe).step
        ranks.shut_down()
        if ranks.is_leader and step == settings.train.steps:
            watchdog.stop()
            from ..hub.export import export_finished  # training itself never imports transformers

            lock.require_held()
            export_finished(settings.run.dir, step)
        elif ranks.is_leader:
            say(f"Stopped after step {step}. The same command resumes the run.")
            reports.run_stopped(step)
    return step == settings.train.steps


def _first_weights(settings: Settings, mixture: Mixture) -> "dict[str, Tensor]":
    from ..hub.init_from import import_source

    weights, remarks = import_source(settings, mixture)
    for remark in remarks:
        say(remark)
    return weights


def _teacher(settings: Settings, mixture: Mixture) -> "Teacher":
    from ..hub.teacher import import_teacher

    return import_teacher(settings, mixture)


def export(
    model: str | Path, out: str | Path, *, step: int | None = None, backbone: str | None = None, onnx: bool = False
) -> Path:
    """Write a run's checkpoint, or a task model with any LoRA weights merged, as a `transformers` folder."""
    from ..hub.export import export_encoder, export_run
    from ..hub.models import has_task_head
    from ..train.checkpoint.run_dir import parse_run_name

    out, name = local_path(out), str(local_path(model))
    run, named_step = parse_run_name(name)
    is_a_model = not run.exists() and (onnx or any(Path(name, file).exists() for file in (SPEC, ADAPTER_CONFIG)))
    if not is_a_model:
        step = export_run(run.path, out, named_step if step is None else step, onnx)
        print(f"Wrote step {step} to {out}. Reloaded in transformers, it gives the same token ids and outputs.")
    elif has_task_head(name):
        from ..tasks.export import export_task_model

        export_task_model(name, backbone, out, onnx)
        print(f"Wrote {out}. If the model had LoRA weights, they are merged in.")
    else:
        export_encoder(name, out)
        print(f"Wrote {out}.")
    if onnx:
        print(f"In onnxruntime, {out / 'model.onnx'} gives the same outputs, at several lengths and batch sizes.")
    return out
