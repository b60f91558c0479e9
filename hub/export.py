"""Export a checkpoint as a `transformers` folder, which appears only after its outputs have been verified."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

from ..common.card import update_card
from ..common.console import say, warn
from ..common.errors import UserError
from ..common.files import new_directory, require_empty, set_aside
from ..data.tokenizer.load import load_tokenizer, loading
from ..model.heads import PretrainingModel
from ..tasks.models.saving import save_model
from ..train.checkpoint.format import WEIGHTS, Checkpoint
from ..train.checkpoint.run_dir import RunDir, parse_run_name
from .model_card import write_model_card
from .models import find_model, hf_model_of, tokenizer_of

TOLERANCE = 1e-3  # relative to the largest logit
PROBE_TOKENS = 192  # longer than the local attention window
# Reloaded tokenizers tend to go wrong on case, accents, full-width forms, Chinese, emoji and special tokens.
_PROBE = "The Quick brown fox, Zoë's CAFÉ: ＡＢＣ ﬁne ①.\t北京是中国的首都。🙂 unbelievably 3.14 [MASK] "


def export_run(path: Path, out: Path, step: int | None = None, onnx: bool = False) -> int:
    """Export the checkpoint of `step`, by default the run's model, and return its step."""
    require_empty(out)
    run = RunDir(path)
    checkpoint = run.pick_model(step, warn)
    record, hf_model = checkpoint.record(), hf_model_of(checkpoint)
    try:
        with new_directory(out) as staging:
            save_model(hf_model, tokenizer_of(run, record), staging)
            write_model_card(staging, run, record, hf_model)
            _verify(staging, run, checkpoint)
            if onnx:
                _add_onnx(staging)
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"Could not write {out}: {error}. The run is intact: `bertforge export {path} --out DIR` tries again."
        ) from error
    return checkpoint.step


def export_encoder(name: str, out: Path) -> None:
    """Export a `transformers` encoder that has no head for a task to ONNX, with its tokenizer."""
    with new_directory(out) as staging:
        with loading(name, "model"):
            encoder, report = AutoModel.from_pretrained(
                name, dtype=torch.float32, weights_only=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise UserError(f"{name} lacks weights of its encoder, such as {min(missing)}. Copy it again.")
        if report["missing_keys"]:
            encoder.pooler = None
        save_model(encoder, load_tokenizer(name), staging)
        _add_onnx(staging)


def _add_onnx(folder: Path) -> None:
    from ..tasks.models.onnx_file import write_encoder  # it needs an extra

    write_encoder(folder)


def export_finished(path: Path, last_step: int) -> None:
    run = RunDir(path)
    step = run.model_step(last_step)
    if run.export.exists() and run.exported_step() != step:
        say(f"{run.export} holds something else, which is set aside as {set_aside(run.export, 'earlier').name}.")
    if not run.export.exists():
        export_run(run.path, run.export, step)
    update_card(run.export, run.settings().card)
    which = "" if step == last_step else f" of step {step}, which is better than the last,"
    say(f"Finished at step {last_step}. The model{which} is in {run.export}, and opens in transformers.")


@contextmanager
def hf_folder(name: str, permanent: bool) -> Iterator[str]:
    """Yield a name for `from_pretrained`. A checkpoint is exported temporarily, or refused if `permanent`."""
    found, run = find_model(name), parse_run_name(name)[0]
    if isinstance(found, str):
        yield found
    elif found.step == run.exported_step():
        yield str(run.export)
    elif permanent:
        raise UserError(
            "A model fine-tuned with this method keeps loading its backbone, but a run deletes old checkpoints. "
            f"Start from an export:\n  bertforge export {run.path} --step {found.step} --out DIR"
        )
    else:
        with tempfile.TemporaryDirectory() as scratch:
            export_run(run.path, Path(scratch, "model"), found.step)
            yield str(Path(scratch, "model"))


@torch.no_grad()
def _verify(folder: Path, run: RunDir, checkpoint: Checkpoint) -> None:
    def require(condition: bool, problem: str) -> None:
        if not condition:
            raise UserError(
                f"Reloaded in transformers, the export {problem}, so it was not kept. The run is intact. "
                "Export it with the versions in bertforge's constraints.txt."
            )

    record = checkpoint.record()
    trained_with = Tokenizer.from_file(str(run.tokenizer / "tokenizer.json"))
    trained_with.no_truncation()
    trained_with.no_padding()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = _PROBE + trained_with.decode(list(range(0, record.tokenizer.size, 7)))
    token_ids = tokenizer(text)["input_ids"]
    text_ids = trained_with.encode(text, add_special_tokens=False).ids
    expected_ids = [record.tokenizer.cls, *text_ids, record.tokenizer.sep]
    require(token_ids == expected_ids and tokenizer.get_vocab() == trained_with.get_vocab(), "gives other token ids")

    hf_model, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    require(not report["missing_keys"], f"lacks {sorted(report['missing_keys'])}")
    ours = PretrainingModel(record.settings.model, record.tokenizer.size).eval()
    ours.load_state_dict(checkpoint.tensors(WEIGHTS))
    input_ids = torch.tensor([token_ids[: min(PROBE_TOKENS, record.settings.model.max_positions)]])
    positions = torch.arange(input_ids.shape[1])[None]
    expected = ours(input_ids, positions, positions).tokens[..., : record.tokenizer.size]
    difference = float((hf_model(input_ids).logits - expected).abs().max() / expected.abs().max())
    require(difference <= TOLERANCE, f"gives other outputs (by {difference:.2g} of the largest logit)")
