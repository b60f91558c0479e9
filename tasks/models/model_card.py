"""Write the model card of a fine-tuned model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...common.card import code_span, fact_table, write_card
from ...common.console import listed
from ...data.tokenizer.load import cleaning_of
from .neighbours import NEIGHBOURS
from .spec import SPEC
from .task_model import TaskModel

LABELS_SHOWN = 100


def write_model_card(folder: Path, model: TaskModel, scores: Mapping[str, float], metadata: dict[str, Any]) -> None:
    """`scores` are those of the report on the dev set. `metadata` has the base model, the language and the licence."""
    spec = model.spec
    facts = {"Task": code_span(spec.kind), "Window": f"{spec.window} tokens"}
    if base_model := metadata.get("base_model"):
        facts["Started from"] = f"{code_span(str(base_model))}, whose licence and biases carry over"
    if spec.labels:
        facts["Labels"] = listed(list(map(code_span, spec.labels)), LABELS_SHOWN)
    if measured := [f"`{name}` {value:.4f}" for name, value in scores.items() if isinstance(value, float)]:
        facts[f"Scores on {scores['rows']:,} dev examples"] = ", ".join(measured)
    limits = "- It reflects its training examples, whose licence and biases bertforge does not know.\n"
    if generated := sum(count for name, count in scores.items() if name.startswith("generated_")):
        facts["Generated training examples"] = f"{generated:,}, none of which was scored"
    if spec.method.is_peft:
        usage = 'from bertforge import api\n\nmodel = api.load("PATH")'
        limits += f"- It holds only the weights that `{spec.method.name}` trains, and needs its backbone.\n"
    elif model.pooling:
        usage = 'from sentence_transformers import SentenceTransformer\n\nmodel = SentenceTransformer("PATH_OR_NAME")'
        limits += f"- It reads the first {spec.window} tokens of a text.\n"
    else:
        auto_class = f"AutoModel{model.kind.head}"
        usage = (
            f"from transformers import {auto_class}, AutoTokenizer\n\n"
            f'model = {auto_class}.from_pretrained("PATH_OR_NAME")\n'
            'tokenizer = AutoTokenizer.from_pretrained("PATH_OR_NAME")'
        )
        limits += f"- `transformers` ignores `{SPEC}`, which has the calibration and the windows for long texts.\n"
    if spec.scope:
        limits += f"- `{NEIGHBOURS}` holds vectors of training texts, which tell what those were about.\n"
    if model.kind.has_state:
        limits += "- Its outputs are actions on slots, which only bertforge turns into a dialogue's state.\n"
    body = f"""\
# A model {"exported" if spec.inferred else "fine-tuned"} with bertforge

```python
{usage}
```

{fact_table(facts)}

## Limits

{limits}{cleaning_of(model.tokenizer).caveat()}"""
    whole = "sentence-transformers" if model.pooling else "transformers"
    library = {"adapter": None, "lora": "peft", "prompt": "peft"}.get(spec.method.name, whole)
    write_card(folder, body, library_name=library, pipeline_tag=model.kind.pipeline_tag, **metadata)
