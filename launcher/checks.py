"""The checks of `bertforge doctor`, which find problems before a job has waited days in the queue."""

import math
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import torch

from ..common.console import abbreviated, duration, say
from ..common.devices import describe_gpu, device_name
from ..common.errors import UserError
from ..common.gpus import GPUS, GPUS_IN_A_NODE, Gpu, Precision, peak_flops
from ..common.nvidia import built_architectures, require_support
from ..common.signals import release_signals
from ..data.corpus import Corpus
from ..data.settings import VOCAB_SIZE
from ..data.stream.mixture import Mixture, open_mixture
from ..hub.probe import open_probe
from ..train.checkpoint.resume import find_start, require_rows_for_all_ranks
from ..train.checkpoint.run_dir import RunDir
from ..train.checkpoint.teacher import find_copy, require_intact, require_replaceable
from ..train.engine.config import deepspeed_config
from ..train.estimates import footprint, forecast
from ..train.runtime import watchdog
from ..train.runtime.hardware import agree_on_precision
from ..train.runtime.health import measure_network
from ..train.runtime.ranks import Ranks
from ..train.settings import Settings

GRADIENT_TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}


@dataclass(frozen=True)
class Plan:
    """The job to check, which may be meant for other hardware than this machine's."""

    settings: Settings
    gpu: str | None
    gpus: int | None
    corpus_required: bool


class Report:
    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self.failures: list[str] = []

    def check(self, name: str, run_check: Callable[[], str]) -> bool:
        """`run_check` returns a description of what it found, or raises an error if the check fails."""
        try:
            verdict, text = "ok", run_check()
        except (UserError, OSError) as error:
            verdict, text = "FAIL", str(error)
            self.failures.append(name)
        self.line(verdict, name, text)
        watchdog.heartbeat()
        return verdict == "ok"

    def line(self, verdict: str, name: str, text: str) -> None:
        if self._shown:
            say(f"{verdict:<5} {name:<10} " + text.replace("\n", "\n" + " " * 17))


def examine(plan: Plan, ranks: Ranks) -> None:
    release_signals()  # the doctor has no checkpoint to save, so a signal may end it at once
    report = Report(ranks.is_leader)
    report.check("versions", partial(_versions, ranks))
    for precision in sorted({"fp32", agree_on_precision(plan.settings.train.precision, ranks)}):
        report.check("gradients", partial(_gradients, plan.settings, precision, ranks))
    speed = None
    if ranks.nodes > 1:
        speed, found = measure_network(ranks)
        report.line("ok", "network", found)
    # Only the leader continues, without the watchdog, because verifying a large corpus can take any length of time.
    ranks.shut_down()
    watchdog.stop()
    if not ranks.is_leader:
        return
    _examine_run(plan, ranks, report, speed)
    if report.failures:
        raise UserError(f"Not ready: fix {', '.join(report.failures)}.")
    say("No problems found.")


def _examine_run(plan: Plan, ranks: Ranks, report: Report, bandwidth: float | None) -> None:
    settings, gpu = plan.settings, GPUS[plan.gpu] if plan.gpu else describe_gpu(ranks.device)
    count = plan.gpus or (GPUS_IN_A_NODE if plan.gpu else ranks.size)
    vocab_size = VOCAB_SIZE
    if not plan.corpus_required and not settings.data.corpus.exists():
        report.line("skip", "corpus", "name one with data.corpus=DIR")
    elif report.check("corpus", partial(_corpus, settings, count)):
        mixture = open_mixture(settings.data.corpus)
        vocab_size = mixture.vocabulary.size
        for corpus in mixture.corpora:
            report.check("tokenizer", partial(_tokenizer, corpus))
        if report.check("run", partial(_run, settings, mixture)) and settings.model.init_from:
            report.check("source", partial(_source, settings, mixture))
        if settings.distill.teacher:
            report.check("teacher", partial(_teacher, settings, mixture))
        if settings.eval.probe:
            report.check("probe", lambda: f"{len(open_probe(settings).sentences) // 2:,} minimal pairs")
    report.check("disk", partial(_disk, settings, vocab_size))
    if gpu:
        report.check("gpu", partial(_support, gpu))
        if report.check("memory", partial(_memory, settings, vocab_size, gpu, count)):
            clusters = forecast.typical_clusters(count)
            if bandwidth:
                clusters = {"this network": forecast.Cluster(count, bandwidth, ranks.size // ranks.nodes)}
            _report_time(report, settings, vocab_size, gpu, count, clusters)
    else:
        report.line("skip", "gpu", "this machine has none: name the job's GPU with --gpu v100 or --gpu a100")


def _versions(ranks: Ranks) -> str:
    packages = ("bertforge", "torch", "deepspeed", "transformers", "tokenizers")
    here = ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in packages)])
    by_version = dict(zip(ranks.gather(here), ranks.hosts, strict=True))
    if len(by_version) > 1:
        raise UserError("the nodes differ:" + "".join(f"\n{host}: {found}" for found, host in by_version.items()))
    return here


def _gradients(settings: Settings, precision: Precision, ranks: Ranks) -> str:
    from ..train.self_test import engine_error  # imports DeepSpeed, which must follow the choice of device

    error = engine_error(settings, precision, ranks)
    devices = f"{ranks.size} x {device_name(ranks.device)}"
    found = f"ZeRO-2 in {precision} on {devices} is within {error:.1e} of plain PyTorch"
    if not error <= GRADIENT_TOLERANCE[precision]:
        raise UserError(f"{found}, which is too far. Do not train until you install the versions in constraints.txt.")
    return found


def _corpus(settings: Settings, count: int) -> str:
    mixture = open_mixture(settings.data.corpus)
    mixture.verify()
    require_rows_for_all_ranks(settings, mixture, count)
    return "\n".join(
        f"{corpus.path}: {abbreviated(corpus.manifest.tokens)} tokens, and every checksum matches"
        for corpus in mixture.corpora
    )


def _tokenizer(corpus: Corpus) -> str:
    from ..data.tokenizer.load import describe, load_tokenizer

    manifest = corpus.manifest
    if describe(load_tokenizer(str(corpus.tokenizer_dir))) != manifest.tokenizer:
        raise UserError("transformers reads it differently than `prepare` did. Use the versions in constraints.txt.")
    if lost := manifest.lost_text:
        return f"{manifest.tokenizer.size:,} tokens; it lost {lost.fraction:.2%} of the corpus's characters"
    unknown = manifest.unknown_tokens / manifest.tokens
    return f"{manifest.tokenizer.size:,} tokens; {unknown:.2%} of the corpus is unknown"


def _run(settings: Settings, mixture: Mixture) -> str:
    checkpoint, damaged, _ = find_start(settings, mixture)
    start = f"resumes from {checkpoint.path}" if checkpoint else "starts at step 1"
    skipped = "".join(f"\n{bad.path.name} is skipped: {damage}" for bad, damage in damaged.items())
    return "\n".join([f"{settings.run.dir} {start}{skipped}", *settings.provenance.remarks])


def _source(settings: Settings, mixture: Mixture) -> str:
    from ..hub.init_from import import_source

    if find_start(settings, mixture).checkpoint:
        return f"{settings.model.init_from} is no longer needed"
    _, remarks = import_source(settings, mixture)
    return "\n".join([f"{settings.model.init_from} is fetched, and every tensor is accounted for", *remarks])


def _teacher(settings: Settings, mixture: Mixture) -> str:
    from ..hub.teacher import import_teacher

    require_replaceable(settings)
    if copy := find_copy(settings, mixture.vocabulary.fingerprint):
        require_intact(*copy)
        return f"{copy[0]} is an intact copy of {settings.distill.teacher}"
    import_teacher(settings, mixture)
    return f"{settings.distill.teacher} is fetched, and has the corpus's tokenizer"


def _disk(settings: Settings, vocab_size: int) -> str:
    path = settings.run.dir.absolute()
    folder = next(folder for folder in (path, *path.parents) if folder.exists())
    if not os.access(folder, os.W_OK):
        raise UserError(f"{folder} is not writable. Choose another run.dir.")
    needed = footprint.disk_bytes(settings, vocab_size)
    used = sum(file.stat().st_size for file in RunDir(path).checkpoints.glob("step-*/*"))
    free = shutil.disk_usage(folder).free
    found = f"checkpoints and export need {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free"
    if needed - used > free:
        raise UserError(f"{found}. Choose another run.dir, or keep fewer: checkpoint.keep, checkpoint.keep_every.")
    return f"{found} (quotas are not checked)"


def _support(gpu: Gpu) -> str:
    require_support(gpu.name, gpu.capability, built_architectures())
    return f"torch {torch.__version__} has code for {gpu.name}"


def _memory(settings: Settings, vocab_size: int, gpu: Gpu, count: int) -> str:
    precision, rows, flash = footprint.choices_for_gpu(gpu, count, settings, vocab_size)
    remark = deepspeed_config(settings.train, settings.optimizer.clip, precision, count, rows).remark
    needed = footprint.device_bytes(settings, vocab_size, precision, count, rows, flash)
    sizes = f"{needed / 2**30:.1f} of {gpu.memory / 2**30:.0f} GiB"
    found = f"an estimated {sizes} on each of {count} {gpu.name}, in {precision}, with micro-batches of {rows} rows"
    if needed > gpu.memory:
        raise UserError(f"{found}. Lower train.micro_batch, or set train.gradient_checkpointing=selective or full.")
    return f"{found}\n{remark}" if remark else found


def _report_time(
    report: Report, settings: Settings, vocab_size: int, gpu: Gpu, count: int, clusters: dict[str, forecast.Cluster]
) -> None:
    precision, rows, _ = footprint.choices_for_gpu(gpu, count, settings, vocab_size)
    if not (peak := peak_flops(gpu.name, precision)):
        report.line("skip", "time", f"the speed of {gpu.name} in {precision} is not known")
        return
    lines = []
    for link, cluster in clusters.items():
        seconds = forecast.run_seconds(settings, vocab_size, precision, cluster, peak, rows)
        lines.append(f"a predicted {duration(seconds)} ({math.ceil(seconds * count / 3600):,} GPU-hours) on {link}")
    report.line("ok", "time", "\n".join(lines))
