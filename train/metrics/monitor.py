"""Turn the steps of a run into metrics and progress lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...common.console import say
from ...common.devices import device_name, peak_memory
from ...common.gpus import peak_flops
from ...common.lock import DirectoryLock
from ...data.stream.batch import Batch
from ...data.stream.loader import Loaded
from ..checkpoint.progress import Progress
from ..checkpoint.run_dir import RunDir
from ..engine.engine import Engine, Update
from ..evaluation import Evaluation
from ..runtime.health import STRAGGLER_WINDOW, Work, find_stragglers
from ..settings import LogSettings
from .display import Display
from .log import MetricsLog


class Monitor:
    """Every rank has a monitor, but only the one on rank 0 writes."""

    def __init__(
        self, engine: Engine, run: RunDir, settings: LogSettings, progress: Progress, lock: DirectoryLock
    ) -> None:
        self._settings, self._schedules, self._lock = settings, engine.settings.schedules, lock
        self._ranks = ranks = engine.ranks
        if ranks.is_leader:
            lock.require_held()
        self._log = MetricsLog(run, progress.step) if ranks.is_leader else None
        self._display = Display(progress.step, self._schedules.steps, shown=ranks.is_leader)
        peaks = [peak_flops(name, engine.precision) or 0.0 for name in ranks.gather(device_name(ranks.device))]
        self._peak_flops = sum(peaks) if all(peaks) else None
        self._model, self._exchange = engine.model, engine.exchange
        self._loading = Work(0, 0.0)  # the data loading of the current step
        self._work: list[Work] = []
        self._stragglers: str | None = None
        self._open_window(progress)

    def timed(self, batches: Iterator[Loaded]) -> Iterator[Loaded]:
        while True:
            start = time.perf_counter()
            batch = next(batches, None)
            if batch is None:
                return
            self._loading = Work(len(batch.labels) if isinstance(batch, Batch) else 0, time.perf_counter() - start)
            self._data_wait += self._loading.seconds
            yield batch

    def step(self, progress: Progress, losses: dict[str, float], update: Update) -> None:
        step = progress.step
        self._display.advance(step)
        phase = self._schedules.phase_at(step)
        if step == phase.steps.start > 1:
            self._ranks.say(
                f"step {step}: phase {phase.number} begins, with {phase.global_batch:,} rows of {phase.seq_len}"
            )
        if update.skipped:
            cause = f"overflow at loss scale {update.loss_scale:g}" if update.scale_too_high else "non-finite gradient"
            self._ranks.say(f"step {step}: skipped ({cause})")
        self._exchange_wait += update.wait_seconds
        self._watch_for_stragglers(step, update)
        if not self._log or (step % self._settings.every and step not in (1, self._schedules.steps)):
            return
        seconds = time.perf_counter() - self._opened
        tokens_per_s = (progress.tokens - self._since.tokens) / seconds
        values = {
            **losses,
            "lr": update.lr,
            "grad_norm": update.grad_norm,
            "loss_scale": update.loss_scale,
            "skipped_steps": progress.skipped_steps,
            "tokens": progress.tokens,
            "seq_len": phase.seq_len,
            "tokens_per_s": round(tokens_per_s, 1),
            "memory_gb": round(peak_memory(self._ranks.device) / 1e9, 3),
            "data_wait": round(self._data_wait / seconds, 5),
            "exchange_wait": round(self._exchange_wait / seconds, 5),
        }
        if self._peak_flops:
            token_flops = self._model.training_flops(phase.seq_len, self._schedules.mask_rate(step))
            values["mfu"] = round(tokens_per_s * token_flops / self._peak_flops, 4)
        self._lock.require_held()
        self._log.write(step, values)
        self._display.show(step, values, seconds / (step - self._since.step))
        self._open_window(progress)

    def evaluation(self, step: int, evaluation: Evaluation | None) -> None:
        if self._log and evaluation:
            self._lock.require_held()
            means = evaluation.means.items()
            self._log.write(step, {f"eval_{name}": mean for name, mean in means})
            self._log.events.texts(step, "predictions", evaluation.samples)
            self._log.sync()  # the loss decides which checkpoints are kept
            shown = (f"{name} {mean:{'.1%' if name.endswith('accuracy') else '.4f'}}" for name, mean in means)
            say(f"step {step}: held-out {', '.join(shown)}")

    @contextmanager
    def saving(self, step: int) -> Iterator[None]:
        start = time.perf_counter()
        if self._log:
            self._log.sync()
        yield
        self._ranks.say(f"step {step}: saved in {time.perf_counter() - start:.1f} s")

    def close(self) -> None:
        self._display.close()
        if self._log:
            self._log.close()

    def _watch_for_stragglers(self, step: int, update: Update) -> None:
        self._work.append(self._loading._replace(seconds=self._loading.seconds + update.compute_seconds))
        if len(self._work) < STRAGGLER_WINDOW:
            return
        self._exchange.finish()
        found, self._work = find_stragglers(self._ranks.gather(self._work), self._ranks), []
        if found and found != self._stragglers:
            self._stragglers = found
            self._ranks.say(
                f"step {step}: always the slowest over the last {STRAGGLER_WINDOW} steps, and holding up all other "
                f"ranks: {found}. Look there for a throttled GPU, another program, or slow reads of the corpus."
            )

    def _open_window(self, progress: Progress) -> None:
        self._since, self._opened = progress, time.perf_counter()
        self._data_wait = self._exchange_wait = 0.0
