"""Fine-tuning as one would script it with the Trainer, for a CSV file of a text and its label."""

import argparse
import json
from pathlib import Path

import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("model", str), ("train", Path), ("test", Path), ("out", Path), ("epochs", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--pad-to", type=int, help="default: the longest of each batch")
    parser.add_argument("--lr", type=float, default=2e-4)
    args = parser.parse_args()
    set_seed(0)
    train, test = (pd.read_csv(path).values.tolist() for path in (args.train, args.test))
    labels, tokenizer = sorted({label for _, label in train}), AutoTokenizer.from_pretrained(args.model)
    padding = {"padding": "max_length", "max_length": args.pad_to} if args.pad_to else {}
    train, test = (
        [{**tokenizer(text, truncation=True, **padding), "label": labels.index(label)} for text, label in rows]
        for rows in (train, test)
    )
    model = AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=len(labels))
    arguments = TrainingArguments(
        str(args.out),
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        num_train_epochs=args.epochs,
        learning_rate=args.lr,
        warmup_steps=0.1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=train, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    found = trainer.predict(test)
    accuracy = float((found.predictions.argmax(axis=1) == found.label_ids).mean())
    (args.out / "report").mkdir()
    (args.out / "report/scores.json").write_text(
        json.dumps({"accuracy": accuracy, "trained_parameters": model.num_parameters()})
    )


if __name__ == "__main__":
    main()
