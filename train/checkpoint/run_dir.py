"""The files of a run directory, and the operations on them: set up, pick a checkpoint, prune."""

import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import yaml
from pydantic import BaseModel

from ...common.errors import UserError, suggestion
from ...common.files import local_path, new_directory, remove_directory, remove_partials, replace_text
from ...data.stream.mixture import Mixture
from ..settings import Settings
from .format import Checkpoint, Record, list_checkpoints

_CONFIG_HEADER = "# The settings of a bertforge run, rewritten at each start.\n"


class Final(BaseModel):
    """The contents of final.json, which a run writes after its last evaluation."""

    earlier_step: int | None


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path, self.config, self.tokenizer = path, path / "config.yaml", path / "tokenizer"
        self.metrics, self.tensorboard, self.profile = path / "metrics.jsonl", path / "tensorboard", path / "profile"
        self.checkpoints, self.rollbacks, self.export = path / "checkpoints", path / "rollbacks.json", path / "export"
        self.final, self.teacher = path / "final.json", path / "teacher"
        self.saved = path / ".saved"  # marks that the run has saved, to detect lost checkpoints

    def exported_step(self) -> int | None:
        with suppress(OSError, ValueError, KeyError):
            return int(json.loads((self.export / "config.json").read_bytes())["pretraining_step"])
        return None

    def earlier_model(self) -> int | None:
        """Return the step of the checkpoint that a finished run prefers to its last one, if there is one."""
        try:
            return Final.model_validate_json(self.final.read_bytes()).earlier_step if self.final.exists() else None
        except ValueError as error:
            raise UserError(f"{self.final} is damaged. Remove it, and run the training command again.") from error

    def is_finished(self, last: Record) -> bool:
        """A conversion of zero steps has no model to choose, and neither had a run that finished in format 1."""
        chosen = self.final.exists() or not last.progress.step or last.format_version == 1
        return chosen and last.progress.step == last.settings.train.steps

    def model_step(self, last_step: int) -> int:
        earlier = self.earlier_model()
        return last_step if earlier is None else earlier

    def newest_record(self) -> Record | None:
        records = (checkpoint.intact_record() for checkpoint in reversed(list_checkpoints(self.checkpoints)))
        return next(filter(None, records), None)

    def exists(self) -> bool:
        if list_checkpoints(self.checkpoints):
            return True
        return self.config.is_file() and self.config.read_bytes().startswith(_CONFIG_HEADER.encode())

    def settings(self) -> Settings:
        try:
            return Settings.model_validate(yaml.safe_load(self.config.read_bytes()))
        except (yaml.YAMLError, ValueError) as error:
            raise UserError(f"{self.config} is damaged. Resuming the run writes it again.") from error

    def require_exists(self) -> None:
        if not self.exists():
            runs = map(str, Path("runs").glob("*"))
            raise UserError(f"{self.path} is not a run directory.{suggestion(str(self.path), runs)}")

    def require_no_foreign_files(self) -> None:
        """Refuse a folder that is not a bertforge run if a run would overwrite any of its files."""
        ours = (self.config, self.metrics, self.tensorboard, self.checkpoints, self.tokenizer, self.export, self.final)
        taken = [path.name for path in ours if path.exists()]
        if self.path.is_file() or (taken and not self.exists()):
            raise UserError(
                f"{self.path} is not a bertforge run, and a run would overwrite {', '.join(taken) or 'it'}. "
                "Choose another run.dir."
            )

    def set_up(self, settings: Settings, mixture: Mixture) -> None:
        replace_text(self.config, _CONFIG_HEADER + yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False))
        self.checkpoints.mkdir(exist_ok=True)
        remove_partials(self.path)
        remove_partials(self.checkpoints)
        if self.tokenizer.exists() and not list_checkpoints(self.checkpoints):
            remove_directory(self.tokenizer)  # left by an attempt that saved nothing, perhaps on another corpus
        if not self.tokenizer.exists():
            with new_directory(self.tokenizer) as staging:
                for name in mixture.first.manifest.tokenizer_files:
                    shutil.copyfile(mixture.first.tokenizer_dir / name, staging / name)

    def last_intact_checkpoint(self) -> tuple[Checkpoint | None, dict[Checkpoint, str]]:
        """Return the newest intact checkpoint (None if the run has none at all), and the damage of each newer one."""
        damaged: dict[Checkpoint, str] = {}
        for checkpoint in reversed(list_checkpoints(self.checkpoints)):
            damage = checkpoint.damage()
            if damage is None:
                return checkpoint, damaged
            damaged[checkpoint] = damage
        if damaged:
            raise UserError(
                f"Every checkpoint of {self.path} is damaged:\n"
                + "".join(f"  {checkpoint.path.name}: {damage}\n" for checkpoint, damage in damaged.items())
                + "Restore one from a backup, or choose another run.dir to start again."
            )
        return None, {}

    def pick_checkpoint(self, step: int | None, report: Callable[[str], None]) -> Checkpoint:
        """Return the checkpoint of `step`, or the newest intact one if `step` is None. This changes no file."""
        self.require_exists()
        by_step = {checkpoint.step: checkpoint for checkpoint in list_checkpoints(self.checkpoints)}
        if step is None:
            checkpoint, damaged = self.last_intact_checkpoint()
            for bad, why in damaged.items():
                report(f"Skipping {bad.path}: {why}.")
            if checkpoint is None:
                raise UserError(f"{self.path} has no checkpoint yet. Wait for one, or stop the run to save one.")
            return checkpoint
        if step not in by_step:
            raise UserError(f"{self.path} has no checkpoint of step {step}. It has these: {list(by_step)}.")
        if damage := by_step[step].damage():
            raise UserError(f"{by_step[step].path} is damaged: {damage}. Choose another step of {list(by_step)}.")
        return by_step[step]

    def pick_model(self, step: int | None, report: Callable[[str], None]) -> Checkpoint:
        """Like `pick_checkpoint`, but the default for a finished run is the step that it chose to export."""
        return self.pick_checkpoint(self.earlier_model() if step is None else step, report)


def parse_run_name(name: str) -> tuple[RunDir, int | None]:
    """Parse RUN or RUN@STEP. A path that exists is taken literally, even if it ends in @ and a number."""
    at_step = None if Path(name).expanduser().exists() else re.fullmatch(r"(.+)@(\d+)", name)
    return RunDir(local_path(at_step[1] if at_step else name).expanduser()), int(at_step[2]) if at_step else None


def tokenizer_name(name: str) -> str:
    """Return the tokenizer's folder for a run, and any other name as it is."""
    run, _ = parse_run_name(name)
    return str(run.tokenizer) if run.exists() else name
