"""Tiny encoders, and tasks that they can learn in a second."""

import json
import random

import torch
import transformers

from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings

FILLER = "the list of a name is in this object and that value for each function".split()  # noqa: SIM905
COLOURS = {"warm": "red", "cold": "blue", "=plain": "grey"}
QUICK = "train.batch=16 optimizer.lr=3e-3 optimizer.head_lr=1e-2 train.precision=fp32"


def save_encoder(folder, tokenizer, name="BertModel", seed=0, **changes):
    torch.manual_seed(seed)
    kind = getattr(transformers, name)
    config = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"intermediate_size": 48, "max_position_embeddings": 64, "pad_token_id": 0}
    if name.startswith("Modern"):
        config |= {"cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    kind(kind.config_class(**config | changes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def filler(rng, count=None):
    """Return filler words. With `count` they are always the same, so that the model has nothing to memorise."""
    return rng.choices(FILLER, k=rng.randint(1, 5)) if count is None else (FILLER * count)[:count]


def task_rows(task, count=200, seed=0, lead=None):
    """Generate examples that each hide a colour among filler words, with `lead` words before it."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label, before, after = rng.choice(list(COLOURS)), filler(rng, lead), filler(rng)
        text = " ".join([*before, COLOURS[label], *after])
        answer = {"text": [COLOURS[label]], "answer_start": [len(" ".join(before)) + 1]}
        tags = ["O"] * len(before) + [f"B-{label}"] + ["O"] * len(after)
        rows.append(
            {
                "classification": {"text": text, "label": label},
                "pairs": {"sentence1": "which one", "sentence2": text, "label": label},
                "regression": {"text": text, "score": list(COLOURS).index(label) + 0.5},
                "tagging": {"tokens": text.split(), "tags": tags},
                "qa": {"question": "which one", "context": text, "answers": answer},
            }[task]
        )
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tune(cli, model, train, out, changes=""):
    status, output = cli("finetune", model, "--train", train, "--out", out, *QUICK.split(), *changes.split())
    assert status == 0, output
    return output


def json_lines(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def scores_of(cli, model, file, *more):
    status, output = cli("evaluate", model, "--data", file, "--json", *more)
    assert status == 0, output
    return json_lines(output)[0]


def read(tmp_path, name, content, labelled=True, **settings):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_task(str(tmp_path / name), FileSettings(**settings), labelled)


def multilabel_rows(count=200, seed=0):
    """Each text has up to three colours, and their labels."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        labels = rng.sample(list(COLOURS), rng.choice((0, 1, 1, 2, 3)))
        rows.append({"text": " ".join([*filler(rng), *map(COLOURS.get, labels)]), "labels": labels})
    return rows


TOPICS = {
    "files": "file path directory open read",
    "numbers": "integer float number sum zero",
    "errors": "error raise exception try except",
    "classes": "class method instance attribute self",
}


def topic_rows(topics, each, seed=0):
    """Each text has some words of its topic, and none of another."""
    rng = random.Random(seed)
    return [
        {"text": " ".join(rng.choices(TOPICS[topic].split(), k=rng.randint(4, 6))), "label": topic}
        for _ in range(each)
        for topic in topics
    ]


def slot_rows(count=200, seed=0):
    """Requests to paint or to wash, with a colour and a day in either order, and each slot marked in the text."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        intent = rng.choice(("paint", "wash"))
        slots = [f"[{rng.choice(list(COLOURS.values()))}](colour)", f"[{rng.choice(('today', 'yesterday'))}](day)"]
        words = [intent, *rng.choices(FILLER, k=rng.randint(0, 2)), *rng.sample(slots, rng.randint(0, 2))]
        rows.append({"text": " ".join(words), "intent": intent})
    return rows


def dialogue_rows(count=60, seed=0):
    """Turns that set, keep, clear or accept a colour, or say that it does not matter, and set other slots."""
    rng, rows = random.Random(seed), []
    for dialogue in range(count):
        state = {}
        for _ in range(5):
            colour = rng.choice(list(COLOURS.values()))
            system, text, changes = rng.choice(
                [
                    ("", f"a {colour} object", {"colour": colour}),
                    ("which one", f"the {colour}", {"colour": colour}),
                    ("which one", "any", {"colour": "dontcare"}),
                    ("", "remove it", {"colour": None}),
                    ("is this right", "yes", {"colour": colour}),
                    ("is this right", "no", {}),
                    ("", "not large", {"size": "small"}),
                    ("", "for today", {"day": "today"}),
                    ("", "return it", {"intent": "return"}),
                ]
            )
            offer = {"offer": {"colour": colour}} if system == "is this right" else {}
            state = {slot: value for slot, value in (state | changes).items() if value}
            rows.append({"dialogue": dialogue, "system": system, "text": text, "state": state, **offer})
    return rows
