"""What each command does with its arguments. Imports wait until they are needed, so --help is quick."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from ..data.cleaning import Cleaning
from ..data.errors import UserError
from ..data.mixture import open_mixture
from ..data.settings import Preparation, Source
from ..serve.settings import ServeSettings
from ..tasks.settings import FinetuneSettings, ReadingSettings
from ..tasks.spec import SPEC
from .recipe import load_sections, load_settings, split_arguments
from .signals import watch_signals


def tokenizer(args: Namespace) -> None:
    from .corpora import make_tokenizer

    make_tokenizer(_source(args), args.out, args.vocab_size, args.lowercase, _cleaning(args))


def prepare(args: Namespace) -> None:
    from ..data.prepare import Crew
    from .corpora import make_corpus

    preparation = Preparation(args.held_out, args.sentences, args.chinese_words)
    crew = Crew(args.workers or len(os.sched_getaffinity(0)), *args.task)
    make_corpus(_source(args), args.tokenizer, args.out, preparation, _cleaning(args), crew)


def propose_terms(args: Namespace) -> None:
    from .vocabulary import write_proposals

    write_proposals(_source(args), args.tokenizer, _cleaning(args), args.out, args.top, args.min_uses)


def add_terms(args: Namespace) -> None:
    from .vocabulary import write_tokenizer

    write_tokenizer(_source(args), args.tokenizer, _cleaning(args), args.out, args.terms)


def inspect(args: Namespace) -> None:
    from .describe import describe, draw_histogram

    if args.step is not None or args.arguments:
        from .show_rows import show_step

        show_step(args.path, args.arguments, args.step or 1, args.rows, args.json)
        return
    facts = describe(args.path)
    histogram = None if args.json else facts.pop("length_histogram", None)
    _report(facts, args.json)
    if histogram:
        print(draw_histogram(histogram))


def pretrain(args: Namespace) -> None:
    watch_signals()  # at once: a warning during the slow imports must not kill the job
    settings = load_settings(args.recipe, _overrides(args, args.overrides))
    open_mixture(settings.data.corpus)  # if it is missing, say so before the slow imports
    from .pretrain import pretrain
    from .processes import launch

    launch(partial(pretrain, settings), args.ranks, settings.train.stall_minutes)


def demo(args: Namespace) -> None:
    from .demo import OVERRIDES, demo
    from .devices import use_the_cpu_if_a_gpu_is_unusable
    from .processes import launch

    settings = load_settings("tiny", OVERRIDES + _overrides(args, args.overrides))
    use_the_cpu_if_a_gpu_is_unusable()
    launch(partial(demo, settings), args.ranks, settings.train.stall_minutes)


def doctor(args: Namespace) -> None:
    recipe, overrides = split_arguments(args.arguments)
    overrides = _overrides(args, overrides)
    settings = load_settings(recipe or "base", overrides)
    from .devices import gpu_count
    from .doctor import Plan, examine
    from .processes import launch

    plan = Plan(settings, args.gpu, args.gpus, corpus_required=bool(recipe or overrides))
    launch(partial(examine, plan), args.ranks or gpu_count() or 2, settings.train.stall_minutes)


def slurm(args: Namespace) -> None:
    from .templates import write_slurm_scripts

    write_slurm_scripts(args.out)
    print(f"Wrote {args.out}. Submit with: sbatch {args.out / 'pretrain_base.sh'}")


def launched(args: Namespace) -> None:
    """launcher/run.py: the demo, unless a recipe or a corpus is named."""
    recipe, args.overrides = split_arguments(args.arguments)
    args.recipe = recipe or "tiny"
    own_text = recipe or any(override.startswith("data.corpus=") for override in args.overrides)
    (pretrain if own_text else demo)(args)


def export(args: Namespace) -> None:
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # saving a model imports DeepSpeed, which else warns
    if (args.run / SPEC).exists():
        from .applying import export_merged

        export_merged(str(args.run), args.backbone, args.out)
        print(f"Wrote {args.out}, with LoRA's weights merged in. It opens in stock transformers.")
        return
    from .export import export_run

    step = export_run(args.run, args.out, args.step)
    print(f"Wrote step {step} to {args.out}. Reloaded in transformers, it gives the same token ids and outputs.")


def fill_mask(args: Namespace) -> None:
    from .masked import print_filled_masks

    print_filled_masks(args.model, [args.text], args.top)


def evaluate(args: Namespace) -> None:
    from .models import has_task_head

    if has_task_head(args.model):
        from . import applying

        overrides = [f"data.text={args.text_field}"] * bool(args.text_field) + [f"data.encoding={args.encoding}"]
        asked = load_sections(ReadingSettings, overrides + args.overrides, "evaluate").data
        _report(applying.evaluate(args.model, args.backbone, args.inputs[0], asked, args.split, args.report), args.json)
        return
    if args.overrides or args.report:
        raise UserError(f"{args.model} has no head for a task, so it takes no settings and gives no --report.")
    from .masked import evaluate

    _report(evaluate(args.model, _source(args), args.seq_len, args.rows), args.json)


def finetune(args: Namespace) -> None:
    settings = load_sections(FinetuneSettings, args.overrides, "finetune")
    from .tuning import finetune_files

    _report(finetune_files(args.model, args.train, args.dev, args.out, settings, args.backbone), as_json=False)
    print(f"The model is in {args.out}, and its report in {args.out / 'report'}.")


def predict(args: Namespace) -> None:
    asked = load_sections(ReadingSettings, args.overrides, "predict").data
    from .applying import predict

    predict(args.model, args.backbone, args.file, asked, args.split, args.out)


def glue(args: Namespace) -> None:
    from .glue_runs import Plan, run_glue

    tasks = args.tasks.split(",") if args.tasks else []
    run_glue(Plan(args.model, args.checkpoints, args.data, tasks, args.seeds, args.overrides, args.out), args.task)


def serve(args: Namespace) -> None:
    from .serving import serve

    options = {field.name: getattr(args, field.name) for field in fields(ServeSettings) if field.name in args}
    token, admin_token = os.environ.get("BERTFORGE_TOKEN"), os.environ.get("BERTFORGE_ADMIN_TOKEN")
    serve(args.model, args.backbone, args.reset, ServeSettings(**options, token=token, admin_token=admin_token))


def review(args: Namespace) -> None:
    from .improving import Task

    Task(args.state, args.task).review(args.rows, args.out)


def approve(args: Namespace) -> None:
    from .improving import Task

    Task(args.state, args.task).approve(args.sheet, args.encoding)


def report(args: Namespace) -> None:
    from .improving import Task

    Task(args.state, args.task).report(args.days, args.threshold, args.out)


def update(args: Namespace) -> None:
    from .improving import Task

    folder = ServeSettings(state=args.state, models=args.models).models_folder
    Task(args.state, args.task).update(args.train, args.dev, args.overrides, folder)


def _source(args: Namespace) -> Source:
    return Source(
        tuple(args.inputs), args.text_field, args.text_unit, args.format, args.encoding, args.split, args.skip_bad
    )


def _cleaning(args: Namespace) -> Cleaning:
    return Cleaning(unicode=args.normalize, simplified=args.simplified)


def _overrides(args: Namespace, overrides: list[str]) -> list[str]:
    return overrides + ([f"train.deepspeed_config={args.deepspeed_config}"] if args.deepspeed_config else [])


def _report(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        shown = f"{value:,}" if type(value) is int else f"{value:.4f}" if isinstance(value, float) else value
        print(f"{name:<{max(map(len, facts))}}  {'-' if value is None else shown}")
