"""`train.profile`: record a trace of a few steps, to be viewed in Perfetto."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from torch.profiler import profile, schedule

from ...common.console import say
from ...common.files import new_file
from ...common.lock import DirectoryLock
from ...data.stream.loader import Loaded

UNTRACED_STEPS, TRACED_STEPS = 3, 3  # the first steps after start-up are not typical


def traced(batches: Generator[Loaded], steps: range, folder: Path, lock: DirectoryLock) -> Generator[Loaded]:
    """Yield the batches unchanged, and profile the steps that consume a few of them."""
    untraced = min(UNTRACED_STEPS, max(0, len(steps) - TRACED_STEPS))
    chosen = steps[untraced : untraced + TRACED_STEPS]

    def write(trace: profile) -> None:
        lock.require_held()
        folder.mkdir(exist_ok=True)
        path = folder / f"step-{chosen[0]:08d}.json"
        with new_file(path) as staging:
            trace.export_chrome_trace(str(staging))
        say(f"Wrote a trace that starts at step {chosen[0]} to {path}. Open it at https://ui.perfetto.dev.")

    warm_up = min(1, untraced)
    plan = schedule(wait=untraced - warm_up, warmup=warm_up, active=len(chosen), repeat=1)
    with closing(batches), profile(schedule=plan, on_trace_ready=write) as trace:
        for batch in batches:
            yield batch
            trace.step()
