"""Store a task model of each method in today's format: python tests/stored/make_task_models.py tests/stored/tasksN

Run it once for each new format of task.json. What is stored is never made again.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch

from bertforge.launcher.cli import main as cli
from bertforge.serve.registry import ServedModel
from bertforge.tasks.examples import Example

ENCODER = Path(__file__).resolve().parent / "v1/classifier"
TEXTS = [f"{who} {does}" for who in ("The miller", "A heron") for does in ("watches", "repairs")]
TASKS = {
    "classification": [{"text": text, "label": text.split()[-1]} for text in TEXTS],
    "tagging": [{"tokens": text.split(), "tags": ["B-WHO", "I-WHO", "O"]} for text in TEXTS],
    "qa": [{"question": "A", "context": text, "answer": text.split()[-1]} for text in TEXTS],
    "multilabel": [{"text": text, "labels": text.split()[1:]} for text in TEXTS],
    "embedding": [{"text": text, "label": text.split()[-1]} for text in TEXTS],
    "intent_slots": [{"text": "[{} {}](who) {}".format(*text.split()), "intent": text.split()[-1]} for text in TEXTS],
    "dialogue": [{"dialogue": 1, "text": text, "state": {"who": text.split()[1]}} for text in TEXTS],
}
MODELS = "classification-lora classification-prompt classification-adapter tagging-lora qa-prompt".split()  # noqa: SIM905
SINCE_FORMAT_2 = ["multilabel-full", "embedding-full"]
SINCE_FORMAT_3 = ["intent_slots-lora", "dialogue-lora"]
SCHEMA = "intents: {watches: {required: [who]}}\nslots: {who: [the miller, a heron]}\n"
SMALL = ["train.batch=2", "method.rank=2", "method.bottleneck=2", "method.prompt_tokens=2"]


def served_facts(name):
    """Return the version and a prediction of a model that lies beside its encoder in the working directory."""
    served = ServedModel("task", name, None, torch.device("cpu"))
    example = Example("A", TEXTS[0]) if name.startswith("qa") else Example(TEXTS[0])
    return {"version": served.release.version, "prediction": served.predictor.predict([example])[0]}


def main():
    out = Path(sys.argv[1]).resolve()
    shutil.copytree(ENCODER, out / "encoder", ignore=shutil.ignore_patterns("task.json", "finetune.json"))
    os.chdir(out)
    names = MODELS + SINCE_FORMAT_2 * (out.name != "tasks1") + SINCE_FORMAT_3 * (out.name not in ("tasks1", "tasks2"))
    for name in names:
        task, method = name.split("-")
        Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in TASKS[task]))
        settings = [f"data.task={task}", f"method.name={method}", *SMALL]
        cli(["finetune", "encoder", "--train=rows.jsonl", "--dev=rows.jsonl", f"--out={name}", *settings])
        if task == "intent_slots":
            Path(name, "schema.yaml").write_text(SCHEMA)
        for folder in ("report", "tensorboard"):
            shutil.rmtree(Path(name, folder))
        for file in Path(name).glob("*.json"):  # they name the backbone by its path on this machine
            file.write_text(file.read_text().replace(f"{out}/", ""))
    Path("rows.jsonl").unlink()
    Path("expected.json").write_text(json.dumps({name: served_facts(name) for name in ["encoder", *names]}, indent=1))


if __name__ == "__main__":
    main()
