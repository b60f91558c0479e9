"""Turn the steps of a run into metrics and progress lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..data.batch import Batch
from .display import Display, say
from .engine.engine import Engine, Update
from .evaluation import Scores
from .hardware import device_name, peak_flops, peak_memory
from .health import STRAGGLER_WINDOW, Work, find_stragglers
from .lock import RunLock
from .metrics import MetricsLog
from .progress import Progress
from .run_dir import RunDir
from .schedule import mask_rate


class Monitor:
    """Every rank has one; only the leader's writes."""

    def __init__(self, engine: Engine, progress: Progress, lock: RunLock) -> None:
        self._lock = lock
        self._settings, self._ranks = settings, ranks = engine.settings, engine.ranks
        self._log = MetricsLog(RunDir(settings.run.dir), progress.step) if ranks.is_leader else None
        self._display = Display(progress.step, settings.train.steps, shown=ranks.is_leader)
        peaks = [peak_flops(name, engine.precision) or 0.0 for name in ranks.gather(device_name(ranks.device))]
        self._peak_flops = sum(peaks) if all(peaks) else None
        self._model, self._exchange = engine.model, engine.exchange
        self._loading = Work(0, 0.0)  # of the step under way
        self._work: list[Work] = []
        self._stragglers: str | None = None
        self._open_window(progress)

    def timed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        while True:
            start = time.perf_counter()
            batch = next(batches, None)
            if batch is None:
                return
            self._loading = Work(len(batch.labels), time.perf_counter() - start)
            self._data_wait += self._loading.seconds
            yield batch

    def step(self, progress: Progress, loss: float, pairs: list[float], update: Update) -> None:
        step = progress.step
        self._display.advance(step)
        phase = self._settings.phase_at(step)
        if step == phase.steps.start > 1:
            self._ranks.say(
                f"step {step}: phase {phase.number} begins, with {phase.global_batch:,} rows of {phase.seq_len}"
            )
        if update.skipped:
            cause = f"overflow at loss scale {update.loss_scale:g}" if update.scale_too_high else "non-finite gradient"
            self._ranks.say(f"step {step}: skipped ({cause})")
        self._exchange_wait += update.wait_seconds
        self._watch_for_stragglers(step, update)
        if not self._log or (step % self._settings.log.every and step not in (1, self._settings.train.steps)):
            return
        seconds = time.perf_counter() - self._opened
        tokens_per_s = (progress.tokens - self._since.tokens) / seconds
        values = {
            "loss": loss,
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
        if self._settings.data.pair_task != "none":
            values["pair_loss"], values["pair_accuracy"] = pairs
        if self._peak_flops:
            token_flops = self._model.training_flops(phase.seq_len, mask_rate(self._settings, step))
            values["mfu"] = round(tokens_per_s * token_flops / self._peak_flops, 4)
        self._lock.require_held()
        self._log.write(step, values)
        self._display.show(step, values, seconds / (step - self._since.step))
        self._open_window(progress)

    def evaluation(self, step: int, scores: Scores) -> None:
        if self._log:
            self._lock.require_held()
            values = {"eval_loss": scores.loss, "eval_accuracy": scores.accuracy}
            told = f"step {step}: held-out loss {scores.loss:.4f}, accuracy {scores.accuracy:.1%}"
            if scores.pairs:
                values["eval_pair_loss"], values["eval_pair_accuracy"] = scores.pairs
                told += f"; pairs {scores.pairs[1]:.1%} right"
            self._log.write(step, values)
            self._log.write_samples(step, scores.samples)
            say(told)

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
