"""Write the model card of an exported run."""

from contextlib import suppress
from pathlib import Path

from transformers import PreTrainedModel

from ..common.card import CardSettings, code_span, fact_table, hub_id, write_card
from ..common.console import abbreviated
from ..common.errors import UserError
from ..train.checkpoint.format import Record
from ..train.checkpoint.run_dir import RunDir
from ..train.metrics.log import last_line

_MASKINGS = {"token": "", "word": " in whole words", "span": " in spans"}
_PAIR_TASKS = {"none": "", "nsp": "; next-sentence prediction", "sop": "; sentence-order prediction, in the pair head"}


def write_model_card(folder: Path, run: RunDir, record: Record, hf_model: PreTrainedModel) -> None:
    settings, progress = record.settings, record.progress
    model, schedule, data = settings.model, settings.schedule, settings.data
    mask_rates = (f"{mask_rate:.0%}" for mask_rate in (data.mask_rate, data.final_mask_rate) if mask_rate)
    batches = (f"{rows:,}" for rows in (settings.train.first_batch, settings.train.global_batch) if rows)
    phases = [phase for phase in settings.schedules.phases if phase.steps.start <= max(1, progress.step)]
    later = "".join(f", then {phase.global_batch:,} of {phase.seq_len}" for phase in phases[1:])
    variety = _MASKINGS[data.masking] + _PAIR_TASKS[data.pair_task]
    facts = {
        "Architecture": f"`{model.arch}`, as `{type(hf_model).__name__}`",
        "Size": f"{model.layers} layers of {model.hidden}, {abbreviated(hf_model.num_parameters())} parameters",
        "Vocabulary": f"{record.tokenizer.size:,} tokens",
        "Objective": f"masked language modelling, {' to '.join(mask_rates)} of tokens{variety}",
        "Steps": f"{progress.step:,} of {settings.train.steps:,}",
        "Batch": f"{' to '.join(batches)} packed sequences of {data.seq_len} tokens{later}",
        "Tokens seen": f"{progress.tokens:,}",
        "Optimizer": f"AdamW, peak learning rate {settings.optimizer.lr:g}, `{schedule.kind}` schedule",
        "Precision": f"trained in {record.precision}, stored in fp32",
        "Corpus fingerprint": f"`{record.corpus_fingerprint[:16]}`",
    }
    base_model = hub_id(model.init_from) if model.init_from else None
    if model.init_from:
        source = code_span(base_model or Path(model.init_from).name)
        facts["Started from"] = f"{source}, whose licence and biases carry over"
    if teacher := settings.distill.teacher:
        facts["Distilled from"] = f"{code_span(hub_id(teacher) or Path(teacher).name)}, whose biases carry over"
    if scores := last_line(run, "eval_loss", progress.step):
        facts["Held-out loss"] = (
            f"{scores['eval_loss']:.4f}, accuracy {scores['eval_accuracy']:.1%} (step {scores['step']:,}, 15% masked)"
        )
    longest = max(phase.seq_len for phase in phases)
    limits = ""
    if model.has_pair_head and data.pair_task == "none":
        limits += "- This run did not train the pooler, the next-sentence head or the second segment.\n"
    limits += record.tokenizer.cleaning.caveat()
    body = f"""\
# A masked language model pretrained with bertforge

```python
from transformers import pipeline

fill_mask = pipeline("fill-mask", model="PATH_OR_NAME")
fill_mask(f"Paris is the {{fill_mask.tokenizer.mask_token}} of France.")
```

{fact_table(facts)}

## Limits

- This run had no input longer than {longest} tokens. The model accepts {model.max_positions}.
{limits}- It reflects its training text, whose licence and biases bertforge does not know.
"""
    given = _card_settings(run, record).metadata()
    write_card(folder, body, base_model=base_model, library_name="transformers", pipeline_tag="fill-mask", **given)


def _card_settings(run: RunDir, record: Record) -> CardSettings:
    """Prefer config.yaml, where they may have been given after the checkpoint. An export must also work without it."""
    with suppress(OSError, UserError):
        return run.settings().card
    return record.settings.card
