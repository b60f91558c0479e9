"""One rank's part in one attempt at a run: check, build, restore, train."""

import time
from collections.abc import Callable
from functools import partial

import torch

from ..data.mixture import Mixture, open_mixture
from ..data.rows import Rows
from . import watchdog
from .display import abbreviated, say
from .divergence import Diverged, roll_back
from .engine.config import deepspeed_config
from .engine.engine import Engine, new_model
from .engine.rehearsal import rehearse
from .engine.state import restore
from .footprint import least_free_memory, micro_batch
from .hardware import agree_on_flash, agree_on_precision, device_name
from .health import measure_network
from .lock import RunLock
from .loop import Job, train
from .progress import Progress, read_rollbacks
from .ranks import Ranks
from .resume import Importer, open_run, require_work_for_all
from .run_dir import RunDir
from .schedule import phase_rows, rows_through
from .settings import Settings


def run_job(
    settings: Settings, ranks: Ranks, lock: RunLock, stop_asked: Callable[[], bool], importer: Importer
) -> Progress:
    mixture = open_mixture(settings.data.corpus)
    require_work_for_all(settings, mixture, ranks.size)
    precision = agree_on_precision(settings.train.precision, ranks)
    flash = agree_on_flash(settings, precision, ranks)
    size = partial(micro_batch, settings, mixture.vocabulary.size, precision, ranks.size, least_free_memory(ranks))
    # The file is refused, if at all, before anything is written.
    if remark := deepspeed_config(settings, precision, ranks.size, size(flash)).remark:
        ranks.say(remark)
    began = time.perf_counter()
    checkpoint = ranks.from_leader(lambda: open_run(settings, mixture, lock, importer))
    if checkpoint and checkpoint.step == settings.train.steps:
        return checkpoint.record().progress
    watchdog.beat()

    with torch.device("meta"):  # `restore` supplies the weights
        model = new_model(settings, mixture.vocabulary.size)
    engine = Engine(model.to_empty(device=ranks.device), settings, precision, ranks, size(flash))
    progress = restore(engine, checkpoint)
    if ranks.nodes > 1:
        ranks.say(f"Network   {measure_network(ranks).report}")
    rehearse(engine, mixture, flash, size)
    if ranks.is_leader:
        _introduce(engine, mixture, progress, time.perf_counter() - began)
    job = Job(engine, mixture, lock, stop_asked)
    while True:
        rollbacks = ranks.from_leader(lambda: read_rollbacks(RunDir(settings.run.dir).rollbacks))
        outcome = train(job, progress, rollbacks)
        if not isinstance(outcome, Diverged):
            return outcome
        progress = restore(engine, ranks.from_leader(partial(roll_back, settings, outcome, lock)))


def _introduce(engine: Engine, mixture: Mixture, start: Progress, seconds: float) -> None:
    settings, model, ranks = engine.settings, engine.settings.model, engine.ranks
    epochs, training = [0.0] * len(mixture.corpora), ""
    step, unread = start.step, max(0, rows_through(settings, start.step) - start.next_row)  # as in a branch on new text
    for phase in settings.phases():
        rows = phase_rows(settings, phase, settings.train.steps)
        read, unread = max(0, rows - unread), max(0, unread - rows)
        epoch_rows = Rows(mixture, "train", settings.data_at(phase.steps.start), settings.run.seed).epoch_rows
        epochs = [so_far + read / max(1, once) for so_far, once in zip(epochs, epoch_rows, strict=True)]
        training += (
            f"{'Then' if training else 'Training':<10}{len(phase.steps):,} steps of "
            f"{phase.global_batch:,} x {phase.seq_len}: {abbreviated(rows * phase.seq_len)} tokens\n"
        )
    corpora = "".join(
        f"Corpus    {corpus.path}, {abbreviated(corpus.manifest.count_tokens('train'))} tokens, "
        f"unigram entropy {corpus.manifest.unigram_entropy:.2f}; {seen:,.2f} epochs"
        f"{f' as {float(share):.1%} of the rows' if share < 1 else ''}\n"
        for corpus, share, seen in zip(mixture.corpora, mixture.shares, epochs, strict=True)
    )
    say(
        f"Model     {model.arch}, {model.layers} layers of {model.hidden}, "
        f"{abbreviated(engine.model.count_parameters())} parameters"
        f"{f', from {model.init_from}' if model.init_from else ''}\n"
        f"Engine    DeepSpeed ZeRO-2, {engine.precision}, {ranks.size} x {device_name(ranks.device)}, "
        f"micro-batches of {engine.micro_batch} rows\n"
        f"Kernels   {engine.kernels}\n"
        f"{corpora}{training}"
        f"Run       {settings.run.dir}{f', resuming after step {step}' if step else ''}, ready in {seconds:.1f} s\n"
        f"Watch     tensorboard --logdir {RunDir(settings.run.dir).tensorboard}"
    )
