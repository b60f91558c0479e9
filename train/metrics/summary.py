"""The lines that a run prints when it starts."""

from ...common.console import abbreviated, say
from ...common.devices import device_name
from ...data.stream.mixture import Mixture
from ...data.stream.order import Leg, Order
from ..checkpoint.progress import Progress, legs_after
from ..checkpoint.run_dir import RunDir
from ..loop import Job


def print_summary(job: Job, mixture: Mixture, start: Progress, legs: list[Leg], seconds: float) -> None:
    settings, model, engine, ranks = job.settings, job.settings.model, job.engine, job.engine.ranks
    schedules, step, training = settings.schedules, start.step, ""
    for phase in schedules.phases:
        tokens = abbreviated(schedules.phase_rows(phase, schedules.steps) * phase.seq_len)
        training += (
            f"{'Then' if training else 'Training':<10}{len(phase.steps):,} steps of "
            f"{phase.global_batch:,} x {phase.seq_len}: {tokens} tokens\n"
        )
    order = Order.of(mixture, settings.data.special_tokens, legs or legs_after(0, schedules))
    epochs = order.epochs(start.next_row + schedules.rows_through(schedules.steps) - schedules.rows_through(step))
    corpora = "".join(
        f"Corpus    {corpus.path}, {abbreviated(corpus.manifest.count_tokens('train'))} tokens, "
        f"unigram entropy {corpus.manifest.unigram_entropy:.2f}; {seen:,.2f} epochs"
        f"{f' as {float(fraction):.1%} of the rows' if fraction < 1 else ''}\n"
        for corpus, fraction, seen in zip(mixture.corpora, order.fractions, epochs, strict=True)
    )
    teacher = f"Teacher   {settings.distill.teacher}\n" if settings.distill.teacher else ""
    say(
        f"Model     {model.arch}, {model.layers} layers of {model.hidden}, "
        f"{abbreviated(engine.model.count_parameters())} parameters"
        f"{f', from {model.init_from}' if model.init_from else ''}\n"
        f"{teacher}Engine    DeepSpeed ZeRO-2, {engine.precision}, {ranks.size} x {device_name(ranks.device)}, "
        f"micro-batches of {engine.micro_batch} rows\n"
        f"Kernels   {engine.kernels}\n"
        f"{corpora}{training}"
        f"Run       {settings.run.dir}{f', resuming after step {step}' if step else ''}, ready in {seconds:.1f} s\n"
        f"Watch     tensorboard --logdir {RunDir(settings.run.dir).tensorboard}"
    )
