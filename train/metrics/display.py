"""Show progress: as a bar on a terminal, and as plain lines in a log file."""

from collections.abc import Mapping
from datetime import timedelta

from rich import get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ...common.console import abbreviated, say


class Display:
    def __init__(self, step: int, steps: int, shown: bool) -> None:
        self._steps = steps
        self._on_terminal = get_console().is_interactive
        self._bar = Progress(
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            disable=not (shown and self._on_terminal),
        )
        self._task = self._bar.add_task("", total=steps, completed=step)
        self._bar.start()

    def advance(self, step: int) -> None:
        self._bar.update(self._task, completed=step)

    def show(self, step: int, values: Mapping[str, float], seconds_per_step: float) -> None:
        left = timedelta(seconds=round((self._steps - step) * seconds_per_step))
        status = f"loss {values['loss']:.4f}  {abbreviated(values['tokens_per_s'])} tokens/s  {left} left"
        if values["skipped_steps"]:
            status += f"  {values['skipped_steps']} skipped"
        if self._on_terminal:
            self._bar.update(self._task, description=status)
        else:
            say(f"step {step}/{self._steps}  {status}")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
