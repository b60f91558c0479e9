"""At the end of a run, choose the model to export: the last one, unless an earlier one is clearly better."""

import math

from ..common.files import replace_text
from .checkpoint.format import Checkpoint
from .checkpoint.retention import best_checkpoints
from .checkpoint.run_dir import Final, RunDir
from .engine.state import restore
from .evaluation import Evaluation
from .loop import Job

# An earlier model must lead by this many nats, and by this many over the square root of the number of masked tokens.
CLEAR_LEAD, TOKEN_NOISE = 0.1, 3.0


def choose_final_model(job: Job, last_step: int) -> None:
    """Write final.json. The engine may be left with an earlier checkpoint's weights."""
    run, ranks, evaluate = RunDir(job.settings.run.dir), job.engine.ranks, job.evaluator.evaluate
    best = ranks.from_leader(lambda: best_checkpoints(run))
    rivals = [(length, logged, found) for (length, _), (logged, found) in best.items() if found.step < last_step]
    last_at = {length: evaluate(length) for length in sorted({length for length, _, _ in rivals})}
    better = []
    for length, logged, checkpoint in rivals:
        if (last := last_at[length]) and _lead(logged, last) > 0 and _restores(job, checkpoint):
            # The logged loss may be from other rows or another precision, so measure both models alike.
            loss = earlier.means["loss"] if (earlier := evaluate(length)) else math.inf
            if _lead(loss, last) > 0:
                better.append((_lead(loss, last), checkpoint.step, length, loss, last.means["loss"]))
    step = None
    if better:
        _, step, length, loss, last_loss = max(better)
        ranks.say(
            f"On the same held-out rows of {length} tokens, the last model has a loss of {last_loss:.4f}, and that of "
            f"step {step} has {loss:.4f}. So step {step} is the model of this run. The last is {run.path}@{last_step}."
        )

    def write() -> None:
        job.lock.require_held()
        replace_text(run.final, Final(earlier_step=step).model_dump_json())
        job.saver.prune(last_step + 1)  # no step follows that could still show the last checkpoint to be unhealthy

    ranks.from_leader(write)


def _restores(job: Job, checkpoint: Checkpoint) -> bool:
    if job.engine.ranks.from_leader(checkpoint.damage):
        return False
    restore(job.engine, checkpoint)
    return True


def _lead(earlier_loss: float, last: Evaluation) -> float:
    """Return by how much an earlier model's lead over the last one exceeds what counts as clear."""
    last_loss = math.inf if math.isnan(last.means["loss"]) else last.means["loss"]
    return last_loss - earlier_loss - max(CLEAR_LEAD, TOKEN_NOISE / math.sqrt(last.masked_tokens))
