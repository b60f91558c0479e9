"""The logic behind the routes, and the background housekeeping."""

import asyncio
import random
import time
from datetime import date

from ..common.errors import UserError
from ..tasks.calibration import drift_value
from ..tasks.examples import Example, Prediction
from ..tasks.scope import reason_to_defer
from .batcher import Batcher
from .feedback.report import write_daily_report
from .metrics import Metrics
from .registry import Registry, ServedModel, log
from .schemas import Correction, Facts, Question
from .settings import ServeSettings
from .store import Row, RowSource

TICK_SECONDS = 1.0
DAY_SECONDS = 86_400


class NoSuchTask(UserError):
    pass


class StoreFull(UserError):
    pass


class Service:
    def __init__(self, registry: Registry, settings: ServeSettings) -> None:
        self.registry, self.settings = registry, settings
        self.batcher = Batcher(settings.queue, registry.device)
        self.metrics = Metrics(self.batcher)
        self._samples: list[Row] = []

    def served(self, task: str | None) -> ServedModel:
        tasks = self.registry.served
        if (task := next(iter(tasks), "") if task is None else task) not in tasks:
            raise NoSuchTask(f"There is no such task. The tasks are: {', '.join(tasks)}.")
        return tasks[task]

    async def answer(self, question: Question) -> list[Prediction]:
        served = self.served(question.task)
        examples = list(map(served.predictor.checked, question.examples()))
        served.predictor.check_top(question.top_k)
        task, answers, field = served.release.task, [], served.kind.answer_field
        predictions = await self.batcher.predict(served.predictor, examples, question.top_k)
        for example, prediction in zip(examples, predictions, strict=True):
            reason = reason_to_defer(prediction, self.settings.threshold)
            self.metrics.answers.labels(task, str(bool(reason)).lower()).inc()
            if field:
                served.drift_monitor.recent.append(drift_value(prediction, served.spec))
                self._keep_if_asked(served, example, prediction, bool(reason))
            verdict = {"defer": bool(reason)} | ({"defer_reason": reason} if reason else {})
            answers.append(prediction | verdict | {"task": task, "version": served.release.version})
        return answers

    def _keep_if_asked(self, served: ServedModel, example: Example, prediction: Prediction, deferred: bool) -> None:
        fractions: dict[RowSource, float] = {
            "sample": self.settings.sample,
            "deferred": deferred * self.settings.keep_deferred,
        }
        for source, fraction in fractions.items():
            if random.random() < fraction:
                self._samples.append(_row(served, source, example, prediction, served.kind.answer_in(prediction)))

    async def add_correction(self, correction: Correction) -> str:
        """Store a correction, and return its id once it is on disk."""
        served, (example, *_) = self.served(correction.task), correction.examples()
        if not (field := served.kind.answer_field):
            raise UserError(f"The task {served.release.task} takes no corrections.")
        if correction.batched or getattr(correction, field) is None:
            raise UserError(f'Give one input, and its correct "{field}".')
        example, target = served.predictor.checked(example), served.kind.answer_in(correction.model_dump())
        served.kind.correct(example, target, served.spec)
        (prediction,) = await self.batcher.predict(served.predictor, [example])
        ids = await asyncio.to_thread(self.registry.store.add, [_row(served, "feedback", example, prediction, target)])
        if not ids:
            raise StoreFull("Too many corrections are waiting for review. See `bertforge review`.")
        return ids[0]

    def describe(self, served: ServedModel) -> Facts:
        release, spec, drift = served.release, served.spec, served.drift_monitor.last
        facts: Facts = {"task": release.task, "version": release.version, "kind": spec.kind, "method": spec.method.name}
        facts |= {"slots": served.kind.slots(spec)} if served.kind.slots else {}
        return {**facts, "labels": served.kind.class_names(spec.labels), "drift": drift and drift._asdict()}

    async def run_housekeeping(self) -> None:
        """In a loop: test for drift, save samples, load new releases, and write the report when a day ends."""
        tested, today = time.monotonic(), date.today()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            try:
                if time.monotonic() - tested >= 60 * self.settings.drift_minutes:
                    tested = time.monotonic()
                    self._test_for_drift()
                await self.save_samples()
                for failure in await asyncio.to_thread(self.registry.sync_with_store):
                    log.error(failure)
                if today != date.today():
                    ended, today = today, date.today()
                    await asyncio.to_thread(self._report, ended)
            except Exception:  # an error such as a full disk must not end the loop
                log.exception("Housekeeping failed, and will be tried again.")

    async def save_samples(self) -> None:
        samples, self._samples = self._samples, []
        for source in {row.source for row in samples}:
            await asyncio.to_thread(self.registry.store.add, [row for row in samples if row.source == source])

    def _test_for_drift(self) -> None:
        for gauge in (self.metrics.drift, self.metrics.distance):
            gauge.clear()  # drop the values of models that have been replaced
        for task, served in self.registry.served.items():
            if (drift := served.drift_monitor.close_window()) and drift.flagged:
                log.warning("Task %s has drifted: D = %.2f, p = %.1g, on %d outputs.", task, *drift[1:])
            if last := served.drift_monitor.last:
                self.metrics.drift.labels(task).set(last.flagged)
                self.metrics.distance.labels(task).set(last.statistic)

    def _report(self, day: date) -> None:
        store, since = self.registry.store, time.time() - DAY_SECONDS
        for task, served in self.registry.served.items():
            rows = store.approved(task, since)
            if rows and not (out := self.settings.state / "reports" / f"{day}-{task}").exists():
                write_daily_report(out, rows, store.rejected(task, since), served.spec, self.settings.threshold)
                log.info("Wrote %s.", out)


def _row(served: ServedModel, source: RowSource, example: Example, prediction: Prediction, target: object) -> Row:
    stored = prediction | ({"offer": example.turn.offer} if example.turn else {})  # a "yes" means nothing without it
    return Row(served.release.task, source, served.release.version, example.text, example.pair, stored, target)
