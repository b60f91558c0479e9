"""What each rank runs in a pretraining job: check the settings, build the engine, restore a checkpoint, train."""

import time
from functools import partial

import torch

from ..common.lock import DirectoryLock
from ..data.scoring.minimal_pairs import Probe
from ..data.stream.mixture import open_mixture
from ..data.stream.rows import Rows
from .build import losses_of, new_engine, new_model
from .checkpoint.corpus_checksums import with_checksums
from .checkpoint.format import Record
from .checkpoint.progress import Progress, read_rollbacks
from .checkpoint.resume import Importer, open_run, require_rows_for_all_ranks
from .checkpoint.run_dir import RunDir
from .checkpoint.teacher import load_teacher
from .divergence import Diverged
from .engine.config import deepspeed_config
from .engine.rehearsal import rehearse
from .engine.state import restore
from .estimates.footprint import least_free_memory, micro_batch
from .evaluation import Evaluator
from .final_model import choose_final_model
from .loop import Job, train
from .metrics.summary import print_summary
from .rollback import roll_back
from .runtime import watchdog
from .runtime.hardware import DTYPES, agree_on_flash, agree_on_precision
from .runtime.health import measure_network
from .runtime.ranks import Ranks
from .saver import Saver
from .settings import Settings


def run_job(settings: Settings, ranks: Ranks, lock: DirectoryLock, importer: Importer, probe: Probe | None) -> Progress:
    run, data, mixture = RunDir(settings.run.dir), settings.data, open_mixture(settings.data.corpus)
    require_rows_for_all_ranks(settings, mixture, ranks.size)
    precision = agree_on_precision(settings.train.precision, ranks)
    flash = settings.train.flash_attention and agree_on_flash(settings.model.head_size, precision, ranks)
    rows_for = partial(micro_batch, settings, mixture.vocabulary.size, precision, ranks.size, least_free_memory(ranks))
    # Validate the user's DeepSpeed configuration before anything is written.
    config = deepspeed_config(settings.train, settings.optimizer.clip, precision, ranks.size, rows_for(flash))
    for remark in filter(None, [config.remark, *settings.provenance.remarks]):
        ranks.say(remark)
    began = time.perf_counter()
    checkpoint = ranks.from_leader(lambda: open_run(settings, mixture, lock, importer))
    template = Record.at_step_0(settings, mixture, precision, ranks.size)
    if checkpoint:
        record = checkpoint.record()
        if ranks.from_leader(lambda: run.is_finished(record)):
            return record.progress
        template = template.model_copy(
            update={"legs": record.legs, "provenance": record.provenance or settings.provenance}
        )
    watchdog.heartbeat()
    mixture = with_checksums(mixture, run, ranks, lock)

    with torch.device("meta"):  # `restore` supplies the weights
        model = new_model(settings, mixture.vocabulary.size)
    teacher = load_teacher(run, model.vocab_size, ranks.device, DTYPES[precision]) if settings.distill.teacher else None
    engine = new_engine(model.to_empty(device=ranks.device), settings, precision, ranks, rows_for(flash), teacher)
    progress = restore(engine, checkpoint)
    if ranks.nodes > 1:
        ranks.say(f"Network   {measure_network(ranks).report}")
    phase_rows = {
        phase: Rows(mixture, "train", data.at_length(phase.seq_len), settings.run.seed, template.legs)
        for phase in settings.schedules.phases
    }
    rehearse(engine, phase_rows, flash, rows_for)
    losses, tokenizer = losses_of(settings, teacher), mixture.first.tokenizer()
    evaluator = Evaluator(engine, losses, mixture, tokenizer, settings.eval.rows, data.pair_task, probe)
    saver = Saver(run, settings.checkpoint, lock, template)
    job = Job(settings, engine, phase_rows, evaluator, saver, lock)
    if ranks.is_leader:
        print_summary(job, mixture, progress, template.legs, time.perf_counter() - began)
    while True:
        rollbacks = ranks.from_leader(lambda: read_rollbacks(run.rollbacks))
        outcome = train(job, progress, rollbacks)
        if not isinstance(outcome, Diverged):
            break
        progress = restore(engine, ranks.from_leader(partial(roll_back, settings, outcome, lock)))
    if outcome.step == settings.train.steps:
        choose_final_model(job, outcome.step)
    return outcome
