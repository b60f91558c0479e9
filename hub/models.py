"""Open a MODEL argument (a run, a `transformers` folder or a Hub name) as a `transformers` model."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedModel, PreTrainedTokenizerFast

from ..common.console import warn
from ..common.devices import best_device
from ..common.errors import UserError
from ..common.files import checksum
from ..common.hashing import key
from ..data.tokenizer.load import describe, load_tokenizer, loading
from ..model.to_hf import to_hf_model
from ..tasks.models.model_files import read_json
from ..tasks.models.spec import ADAPTER_CONFIG, MODULES, PLAN, SPEC, weights_identity
from ..train.checkpoint.format import SUMS, WEIGHTS, Checkpoint, Record, list_checkpoints
from ..train.checkpoint.run_dir import RunDir, parse_run_name

_TASK_HEADS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")


def hf_model_of(checkpoint: Checkpoint) -> PreTrainedModel:
    record = checkpoint.record()
    ids = record.tokenizer
    hf_model = to_hf_model(record.settings.model, checkpoint.tensors(WEIGHTS), pad=ids.pad, cls=ids.cls, sep=ids.sep)
    hf_model.config.pretraining_seq_len = record.settings.schedules.phase_at(checkpoint.step).seq_len
    hf_model.config.pretraining_step = checkpoint.step
    return hf_model


def tokenizer_of(run: RunDir, record: Record) -> PreTrainedTokenizerFast:
    tokenizer = load_tokenizer(str(run.tokenizer))
    if describe(tokenizer).fingerprint != record.tokenizer.fingerprint:
        raise UserError(f"{run.tokenizer} is not the tokenizer of this run. Copy it again from the corpus.")
    tokenizer.model_max_length = record.settings.model.max_positions
    return tokenizer


def find_model(name: str) -> Checkpoint | str:
    """Resolve RUN or RUN@STEP to a checkpoint. For anything else, return a name for `from_pretrained`."""
    run, step = parse_run_name(name)
    if not run.exists():
        return name
    if step is None and run.export.exists() and not list_checkpoints(run.checkpoints):
        return str(run.export)
    if step is None and (chosen := run.earlier_model()) is not None and chosen == run.exported_step():
        return str(run.export)
    return run.pick_model(step, warn)


def has_task_head(name: str) -> bool:
    """An embedder's pooling counts as a head."""
    if Path(name, PLAN).exists() or Path(name, SPEC).exists():
        return True
    if parse_run_name(name)[0].exists():
        return False
    with loading(name, "model"):
        if read_json(name, ADAPTER_CONFIG) or read_json(name, MODULES):
            return True
        classes = AutoConfig.from_pretrained(name, trust_remote_code=False).architectures
    return "".join(classes or ()).endswith(_TASK_HEADS)


def load_masked_lm(name: str) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    found = find_model(name)
    if isinstance(found, Checkpoint):
        hf_model, tokenizer = hf_model_of(found), tokenizer_of(parse_run_name(name)[0], found.record())
        model = AutoModelForMaskedLM.from_config(hf_model.config)
        weights = hf_model.state_dict()
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
    else:
        with loading(found, "model"):
            model, report = AutoModelForMaskedLM.from_pretrained(
                found, dtype=torch.float32, weights_only=True, trust_remote_code=False, output_loading_info=True
            )
        if report["missing_keys"]:
            raise UserError(
                f"{name} lacks weights for predicting tokens, such as {min(report['missing_keys'])}. "
                "Use a model that was saved with its masked-language head."
            )
        tokenizer = load_tokenizer(found)
    return model.eval().to(best_device()), tokenizer


def identity_of(name: str) -> str:
    """Return a fingerprint of a model's weights that does not depend on where they are stored."""
    found = find_model(name)
    return weights_identity(found) if isinstance(found, str) else f"{key(checksum(found.path / SUMS)):016x}"
