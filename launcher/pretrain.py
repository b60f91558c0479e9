"""What each rank does for `bertforge pretrain`."""

import json
import os
from contextlib import closing, suppress
from pathlib import Path

from torch import Tensor

from ..data.files import set_aside
from ..data.mixture import Mixture
from ..train import watchdog
from ..train.display import say
from ..train.lock import RunLock
from ..train.ranks import Ranks
from ..train.run_dir import RunDir
from ..train.settings import Settings
from .signals import stop_asked


def pretrain(settings: Settings, ranks: Ranks) -> bool:
    """Train, and export at the end. Returns whether the run is finished."""
    from ..train.job import run_job  # imports DeepSpeed, which must follow the choice of device

    with closing(RunLock(settings.run.dir)) as lock:
        progress = run_job(settings, ranks, lock, stop_asked, _import_source)
        ranks.part()
        finished = progress.step == settings.train.steps
        if ranks.is_leader and finished:
            watchdog.stop()
            _export(RunDir(settings.run.dir), progress.step)
        elif ranks.is_leader:
            say(f"Stopped after step {progress.step}. The same command resumes the run.")
            # For slurm/job.sh, as no special exit status survives srun.
            if marker := os.environ.get("BERTFORGE_STOP_MARKER"):
                Path(marker).touch()
    return finished


def _import_source(settings: Settings, mixture: Mixture) -> dict[str, Tensor]:
    from .source import import_source  # imports transformers, which a resume does without

    weights, remarks = import_source(settings, mixture)
    for remark in remarks:
        say(remark)
    return weights


def exported_step(run: RunDir) -> int | None:
    with suppress(OSError, ValueError, KeyError):
        return int(json.loads((run.export / "config.json").read_bytes())["pretraining_step"])
    return None


def _export(run: RunDir, step: int) -> None:
    from .export import export_run  # imports transformers, which training does without

    if run.export.exists() and exported_step(run) != step:
        say(f"{run.export} holds something else, which is set aside as {set_aside(run.export, 'earlier').name}.")
    if not run.export.exists():
        export_run(run.path, run.export)
    say(f"Finished at step {step}. The model is in {run.export}, and opens in stock transformers.")
