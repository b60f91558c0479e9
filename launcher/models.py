"""Open what the user calls MODEL (a run, a `transformers` folder or a Hub name) as a stock model."""

from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedModel, PreTrainedTokenizerFast

from ..data.errors import UserError
from ..data.tokenizer import describe, load_tokenizer, loading
from ..model.stock import stock_twin
from ..tasks.spec import HEADS, PLAN, SPEC
from ..train.checkpoint import WEIGHTS, Checkpoint, Record, list_checkpoints
from ..train.run_dir import RunDir, run_and_step
from .devices import claim_device, gpu_count
from .notices import warn

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def twin_of(checkpoint: Checkpoint) -> PreTrainedModel:
    record = checkpoint.record()
    ids = record.tokenizer
    twin = stock_twin(record.settings.model, checkpoint.tensors(WEIGHTS), pad=ids.pad, cls=ids.cls, sep=ids.sep)
    twin.config.pretraining_seq_len = record.settings.phase_at(checkpoint.step).seq_len
    twin.config.pretraining_step = checkpoint.step
    return twin


def tokenizer_of(run: RunDir, record: Record) -> PreTrainedTokenizerFast:
    tokenizer = load_tokenizer(str(run.tokenizer))
    if describe(tokenizer).fingerprint != record.tokenizer.fingerprint:
        raise UserError(f"{run.tokenizer} is not the tokenizer of this run. Copy it again from the corpus.")
    tokenizer.model_max_length = record.settings.model.max_positions
    return tokenizer


def find_model(name: str) -> Checkpoint | str:
    """A checkpoint of RUN[@STEP], or else what `from_pretrained` takes."""
    run, step = run_and_step(name)
    if not run.exists():
        return name
    if step is None and run.export.exists() and not list_checkpoints(run.checkpoints):
        return str(run.export)
    return run.pick_checkpoint(step, warn)


def tokenizer_name(name: str) -> str:
    run, _ = run_and_step(name)
    return str(run.tokenizer) if run.exists() else name


def has_task_head(name: str) -> bool:
    if Path(name, PLAN).exists() or Path(name, SPEC).exists():
        return True
    if run_and_step(name)[0].exists():
        return False
    with loading(name, "model"):
        classes = AutoConfig.from_pretrained(name, trust_remote_code=False).architectures
    return "".join(classes or ()).endswith(tuple(HEADS.values()))


def load_masked_lm(name: str) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    found = find_model(name)
    if isinstance(found, Checkpoint):
        twin, tokenizer = twin_of(found), tokenizer_of(run_and_step(name)[0], found.record())
        model = AutoModelForMaskedLM.from_config(twin.config)
        weights = twin.state_dict()
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
    else:
        with loading(found, "model"):
            model, report = AutoModelForMaskedLM.from_pretrained(
                found,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if report["missing_keys"]:
            raise UserError(
                f"{name} lacks weights for predicting tokens, such as {min(report['missing_keys'])}. "
                "Use a model that was saved with its masked-language head."
            )
        tokenizer = load_tokenizer(found)
    return model.eval().to(best_device()), tokenizer


def best_device() -> torch.device:
    return claim_device(0, gpu_count())
