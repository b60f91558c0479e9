"""read_folders.py ROOT OUT: record what the `transformers` on the path makes of each folder in ROOT."""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers import AutoTokenizer, pipeline
from transformers.pipelines import get_supported_tasks

TEXT = "The Quick qubitz of Zoë's CAFÉ: ＡＢＣ ﬁne ①.\t北京 [E1] 🙂  is red ,\nand that value is in a list "
PIPELINES = {
    "ForMaskedLM": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
}


def read(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [TEXT * 8, f"a {tokenizer.mask_token} of the list"]
    inputs = tokenizer(texts, texts[::-1], padding=True, truncation=True, max_length=150, return_tensors="pt")
    tokens = {name: values.tolist() for name, values in inputs.items()}
    tokens |= {"single": tokenizer(TEXT, return_offsets_mapping=True).data, "special": {*tokenizer.all_special_ids}}
    found = {"tokens": tokens | {"decoded": tokenizer.decode(tokenizer(TEXT).input_ids)}}
    if not (folder / "config.json").exists():
        return found
    (architecture,) = json.loads((folder / "config.json").read_bytes())["architectures"]
    head = next((head for head in PIPELINES if architecture.endswith(head)), "ForMaskedLM")
    model, report = getattr(transformers, f"AutoModel{head}").from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    with torch.no_grad():
        outputs = model(**inputs).to_tuple()
    real = inputs["attention_mask"].bool()
    found["logits"] = [logits[real][..., :1_000] if logits.shape[:2] == real.shape else logits for logits in outputs]
    if PIPELINES[head] in get_supported_tasks():  # version 5 has no pipeline for question answering
        question = {"question": "which one", "context": TEXT}
        answer = pipeline(PIPELINES[head], model=str(folder))(question if "Question" in head else texts[1])
        found["pipeline"] = [one["score"] for one in (answer if isinstance(answer, list) else [answer])]
    return found


def read_or_explain(folder):
    try:
        return read(folder)
    except Exception as error:
        return {"error": repr(error)}


if __name__ == "__main__":
    results = {folder.name: read_or_explain(folder) for folder in Path(sys.argv[1]).iterdir()}
    torch.save((transformers.__version__, results), sys.argv[2])
