"""Interrupt a run with every kind of fault, over and over, then compare it with one that was left alone.

python benchmarks/soak.py CORPUS [--faults 250] [--ranks 1 2 3]

It needs root, to mount a small disk that it can fill. With one number of ranks, the runs must be identical.
"""

import argparse
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1")  # GPUs do not repeat bit for bit

from bertforge.api.pretraining import run_rank
from bertforge.common.files import PARTIAL
from bertforge.data.stream.loader import shard_of
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.format import list_checkpoints
from bertforge.train.checkpoint.run_dir import RunDir
from bertforge.train.metrics.log import held_out_losses, last_line
from bertforge.train.runtime.launch import run_local_rank
from bertforge.train.runtime.ranks import Ranks
from bertforge.train.settings import Settings

STEPS_PER_FAULT, PATIENCE_SECONDS = 8, 300
SETTINGS = (
    "model.layers=2 model.hidden=32 model.intermediate=64 data.seq_len=32 train.global_batch=8 train.micro_batch=4 "
    "phase2.share=0.8 phase2.seq_len=64 checkpoint.every=3 checkpoint.keep=2 eval.every=5 eval.rows=8 log.every=1"
)
# Ranks are forked from a process that has done the imports, or start-up would be nearly all of the time.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["__main__", "bertforge.train.job", "deepspeed.runtime.zero.muon.muon_optimizer"])


def run_one_rank(rank: int, count: int, overrides: list[str], folder: Path) -> None:
    log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, a run would go on ignoring it
    run_local_rank(rank, partial(train, load_settings("tiny", overrides), folder), count, f"file://{folder}/store")


def train(settings: Settings, folder: Path, ranks: Ranks) -> None:
    """Train as usual, but write down a checksum of every row that the engine is given."""
    from bertforge.train.engine.engine import Engine

    accumulate = Engine.accumulate

    def noting(engine, batch, step):
        rows = (zlib.crc32(row.input_ids.numpy().tobytes() + row.labels.numpy().tobytes()) for row in batch.split(1))
        with (folder / "rows").open("a") as file:
            file.write(f"{step} {ranks.rank} {ranks.size} {' '.join(map(str, rows))}\n")
        return accumulate(engine, batch, step)

    Engine.accumulate = noting
    run_rank(settings, ranks)


class Attempt:
    """One start of the run."""

    def __init__(self, overrides: list[str], folder: Path, ranks: int) -> None:
        (folder / "store").unlink(missing_ok=True)
        self._log = folder / "log"
        self._log.write_text("")
        self.ranks = [PROCESSES.Process(target=run_one_rank, args=(n, ranks, overrides, folder)) for n in range(ranks)]
        for rank in self.ranks:
            rank.start()

    @property
    def output(self) -> str:
        return self._log.read_text()

    def steps(self, pattern: str = r"step (\d+)/") -> list[int]:
        return list(map(int, re.findall(pattern, self.output.replace(",", ""))))

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            alive = self.ranks[0].is_alive() and time.monotonic() < deadline
            require(alive, f"The run ended or hung before its fault:\n{self.output}")
            time.sleep(0.002)

    def end(self, status: int | None, expected: str = "") -> None:
        """Wait for rank 0, and then end the others, as a launcher does."""
        self.ranks[0].join(None if status == 0 else PATIENCE_SECONDS)
        as_expected = status in (None, self.ranks[0].exitcode) and expected in self.output
        for rank in self.ranks:
            rank.kill()
            rank.join()
        require(as_expected and "Traceback" not in self.output, f"Expected {expected!r}, and got:\n{self.output}")


class Faults:
    def __init__(self, run: RunDir, corpus: Path, rng: random.Random) -> None:
        self._run, self._corpus, self._rng = run, corpus, rng
        self.damaged: Path | None = None  # a file of the checkpoint that was damaged last

    def kill_in_start_up(self, attempt: Attempt) -> None:
        old_locks = set(self._run.path.glob(".lock/*"))
        attempt.wait_for(lambda: set(self._run.path.glob(".lock/*")) - old_locks or attempt.steps())
        time.sleep(self._rng.uniform(0, 0.2))
        self._kill(attempt)

    def kill_in_training(self, attempt: Attempt) -> None:
        self._let_it_train(attempt)
        self._kill(attempt)

    def kill_in_a_save(self, attempt: Attempt) -> None:
        self._let_it_train(attempt)
        attempt.wait_for(lambda: any(self._run.checkpoints.glob(f"{PARTIAL}*")))
        self._kill(attempt)

    def signal(self, attempt: Attempt) -> None:
        self._let_it_train(attempt)
        number = self._rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
        os.kill(self._rng.choice(attempt.ranks).pid, number)
        attempt.end(0, "Stopped after step")
        self._require_last_step_saved(attempt)

    def full_disk(self, attempt: Attempt) -> None:
        self._let_it_train(attempt)
        filler = self._run.path.with_name("filler")
        with filler.open("wb", buffering=0) as file:
            while attempt.ranks[0].is_alive():  # take whatever the run frees, too
                with suppress(OSError):
                    file.write(bytes(max(1, shutil.disk_usage(filler).free)))
                time.sleep(0.005)
        attempt.end(1, "No space left")
        filler.unlink()

    def damaged_checkpoint(self, attempt: Attempt) -> None:
        attempt.wait_for(lambda: len(attempt.steps(r"step (\d+): saved")) >= 2)
        self._kill(attempt)
        self.damaged = self._rng.choice(sorted(list_checkpoints(self._run.checkpoints)[-1].path.iterdir()))
        self._damage(self.damaged)

    def damaged_shard(self, attempt: Attempt) -> None:
        self._let_it_train(attempt)
        shard = self._rng.choice(sorted(self._corpus.glob("*.arrow")))
        content = shard.read_bytes()
        self._damage(shard)
        attempt.end(1, shard.name)
        self._require_last_step_saved(attempt)
        shard.write_bytes(content)

    def _let_it_train(self, attempt: Attempt) -> None:
        steps = self._rng.randint(1, 6)
        attempt.wait_for(lambda: len(attempt.steps()) >= steps)
        time.sleep(self._rng.uniform(0, 0.03))

    def _kill(self, attempt: Attempt) -> None:
        self._rng.choice(attempt.ranks).kill()
        time.sleep(self._rng.uniform(0, 0.05))  # the others outlive it for a moment
        attempt.ranks[0].kill()
        attempt.end(None)

    def _damage(self, path: Path) -> None:
        size, how = path.stat().st_size, self._rng.choice(["overwrite", "truncate", "remove"])
        if how == "overwrite":
            with path.open("r+b") as file:
                file.write(self._rng.randbytes(size // 2))
        elif how == "truncate":
            os.truncate(path, self._rng.randrange(size // 2))
        else:
            path.unlink()

    def _require_last_step_saved(self, attempt: Attempt) -> None:
        saved = list_checkpoints(self._run.checkpoints)[-1].step
        require(saved == attempt.steps()[-1], f"Only step {saved} was saved:\n{attempt.output}")


def check_nothing_lost(run: RunDir, reached: int, damaged: Path | None) -> int:
    """Return the step that the run resumes from."""
    checkpoints = list_checkpoints(run.checkpoints)
    newest = checkpoints[-1].step if checkpoints else 0
    require(newest >= reached, f"Step {reached} had been saved, and the newest checkpoint is of step {newest}.")
    intact = [checkpoint for checkpoint in checkpoints if not checkpoint.damage()]
    others = [found.path for found in checkpoints if found not in intact and found.path != (damaged and damaged.parent)]
    require(not others, f"{others} are damaged.")
    return intact[-1].step if intact else 0


def check_rows(interrupted: Path, whole: Path) -> int:
    """Every row of every attempt must be the one that the uninterrupted run had at that step and index."""
    expected, lines = {}, 0
    for step, _, _, *rows in sorted(list(map(int, line.split())) for line in whole.read_text().splitlines()):
        expected.setdefault(step, []).extend(rows)
    unseen = set(expected)
    for step, rank, ranks, *rows in (map(int, line.split()) for line in interrupted.read_text().splitlines()):
        own = shard_of(range(len(expected[step])), rank, ranks)
        require(rows == [expected[step][index] for index in own], f"Step {step} had other rows.")
        unseen.discard(step)
        lines += len(rows)
    require(not unseen, f"Steps {sorted(unseen)} were skipped.")
    return lines


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def soak(args: argparse.Namespace, scratch: Path, disk: Path) -> None:
    rng, hits, steps = random.Random(args.seed), Counter[str](), STEPS_PER_FAULT * args.faults + 100
    corpus = shutil.copytree(args.corpus, scratch / "corpus")
    run, whole = RunDir(disk / "run"), RunDir(scratch / "whole" / "run")
    whole.path.parent.mkdir()
    dropout = 0.1 if len(args.ranks) == 1 else 0  # its random draws depend on the number of ranks

    def command(run: RunDir) -> list[str]:
        given = {"data.corpus": corpus, "run.dir": run.path, "train.steps": steps, "model.dropout": dropout}
        return [*SETTINGS.split(), *(f"{name}={value}" for name, value in given.items())]

    faults, names = Faults(run, corpus, rng), [name for name in vars(Faults) if not name.startswith("_")]
    reached, ranks, changes = 0, args.ranks[0], 0
    for number in range(args.faults):
        before, ranks = ranks, rng.choice(args.ranks)
        name = rng.choice(names) if number >= len(names) else names[number]
        getattr(faults, name)(attempt := Attempt(command(run), scratch, ranks))
        saved = max([reached, *attempt.steps(r"step (\d+): saved")])
        reached = check_nothing_lost(run, saved, faults.damaged)
        for set_aside in run.checkpoints.glob("damaged-*"):
            shutil.rmtree(set_aside)
        hits[name] += 1
        changes += ranks != before
        print(f"fault {number + 1}, {name.replace('_', ' ')} on {ranks} ranks: step {reached} is safe", flush=True)
    Attempt(command(run), scratch, args.ranks[0]).end(0, "Finished")
    Attempt(command(whole), whole.path.parent, args.ranks[0]).end(0, "Finished")

    rows = check_rows(scratch / "rows", whole.path.parent / "rows")
    losses, expected = held_out_losses(run), held_out_losses(whole)
    require(list(losses) == list(expected), "Other steps were evaluated.")
    require(last_line(run, "tokens")["tokens"] == last_line(whole, "tokens")["tokens"], "The token counts differ.")
    difference = max(abs(losses[step] - loss) for step, loss in expected.items())
    identical = len({(one.export / "model.safetensors").read_bytes() for one in (run, whole)}) == 1
    require(len(args.ranks) > 1 or (identical and not difference), "The run differs from the uninterrupted one.")
    print(
        f"{args.faults} faults {dict(hits)} and {changes} changes of ranks, up to step {reached} of {steps}: nothing "
        f"lost. All {rows:,} rows were those of the uninterrupted run. The held-out losses differ by at most "
        f"{difference:.1g}{', and the weights are identical' if identical else ''}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--faults", type=int, default=250)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (disk := Path(scratch, "disk")).mkdir()
        mounted = not subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=False).returncode
        require(mounted, "Mounting a small disk needs root. Try: unshare --map-root-user --mount python ...")
        try:
            soak(args, Path(scratch), disk)
        finally:
            for rank in multiprocessing.active_children():
                rank.kill()
            subprocess.run(["umount", "--lazy", disk], check=True)


if __name__ == "__main__":
    main()
