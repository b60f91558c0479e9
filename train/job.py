"""What each rank runs in a pretraining job: check the settings, build the engine, restore a checkpoint, train."""

import time
from functools import partial

import torch

from ..common.console import abbreviated, say
from ..common.devices import device_name
from ..common.lock import DirectoryLock
from ..data.stream.mixture import Mixture, open_mixture
from ..data.stream.rows import Rows
from .build import losses_of, new_engine, new_model
from .checkpoint.format import Record
from .checkpoint.progress import Progress, read_rollbacks
from .checkpoint.resume import Importer, open_run, require_rows_for_all_ranks
from .checkpoint.run_dir import RunDir
from .divergence import Diverged, roll_back
from .engine.config import deepspeed_config
from .engine.rehearsal import rehearse
from .engine.state import restore
from .estimates.footprint import least_free_memory, micro_batch
from .evaluation import Evaluator
from .loop import Job, train
from .runtime import watchdog
from .runtime.hardware import agree_on_flash, agree_on_precision
from .runtime.health import measure_network
from .runtime.ranks import Ranks
from .saver import Saver
from .settings import Settings


def run_job(settings: Settings, ranks: Ranks, lock: DirectoryLock, importer: Importer) -> Progress:
    mixture = open_mixture(settings.data.corpus)
    require_rows_for_all_ranks(settings, mixture, ranks.size)
    precision = agree_on_precision(settings.train.precision, ranks)
    flash = settings.train.flash_attention and agree_on_flash(settings.model.head_size, precision, ranks)
    rows_for = partial(micro_batch, settings, mixture.vocabulary.size, precision, ranks.size, least_free_memory(ranks))
    # Validate the user's DeepSpeed configuration before anything is written.
    config = deepspeed_config(settings.train, settings.optimizer.clip, precision, ranks.size, rows_for(flash))
    if config.remark:
        ranks.say(config.remark)
    began = time.perf_counter()
    checkpoint = ranks.from_leader(lambda: open_run(settings, mixture, lock, importer))
    if checkpoint and checkpoint.step == settings.train.steps:
        return checkpoint.record().progress
    watchdog.heartbeat()

    with torch.device("meta"):  # `restore` supplies the weights
        model = new_model(settings, mixture.vocabulary.size)
    engine = new_engine(model.to_empty(device=ranks.device), settings, precision, ranks, rows_for(flash))
    progress = restore(engine, checkpoint)
    if ranks.nodes > 1:
        ranks.say(f"Network   {measure_network(ranks).report}")
    run, data = RunDir(settings.run.dir), settings.data
    phase_rows = {
        phase: Rows(mixture, "train", data.at_length(phase.seq_len), settings.run.seed)
        for phase in settings.schedules.phases
    }
    rehearse(engine, phase_rows, flash, rows_for)
    evaluator = Evaluator(engine, losses_of(settings), mixture, settings.eval.rows, data.pair_task)
    saver = Saver(run, settings.checkpoint, lock, Record.at_step_0(settings, mixture, precision, ranks.size))
    job = Job(settings, engine, phase_rows, evaluator, saver, lock)
    if ranks.is_leader:
        _print_summary(job, mixture, progress, time.perf_counter() - began)
    while True:
        rollbacks = ranks.from_leader(lambda: read_rollbacks(run.rollbacks))
        outcome = train(job, progress, rollbacks)
        if not isinstance(outcome, Diverged):
            return outcome
        progress = restore(engine, ranks.from_leader(partial(roll_back, settings, outcome, lock)))


def _print_summary(job: Job, mixture: Mixture, start: Progress, seconds: float) -> None:
    settings, model, engine, ranks = job.settings, job.settings.model, job.engine, job.engine.ranks
    epochs, training = [0.0] * len(mixture.corpora), ""
    # A branch on a new corpus starts at row 0, so the steps before the branch do not count towards its epochs.
    step, unread = start.step, max(0, settings.schedules.rows_through(start.step) - start.next_row)
    for phase in settings.schedules.phases:
        rows = settings.schedules.phase_rows(phase, settings.train.steps)
        read, unread = max(0, rows - unread), max(0, unread - rows)
        epoch_rows = job.phase_rows[phase].epoch_rows
        epochs = [so_far + read / max(1, per_epoch) for so_far, per_epoch in zip(epochs, epoch_rows, strict=True)]
        training += (
            f"{'Then' if training else 'Training':<10}{len(phase.steps):,} steps of "
            f"{phase.global_batch:,} x {phase.seq_len}: {abbreviated(rows * phase.seq_len)} tokens\n"
        )
    corpora = "".join(
        f"Corpus    {corpus.path}, {abbreviated(corpus.manifest.count_tokens('train'))} tokens, "
        f"unigram entropy {corpus.manifest.unigram_entropy:.2f}; {seen:,.2f} epochs"
        f"{f' as {float(fraction):.1%} of the rows' if fraction < 1 else ''}\n"
        for corpus, fraction, seen in zip(mixture.corpora, mixture.fractions, epochs, strict=True)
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
