"""Multi-label fine-tuning as one would script it with the Trainer, to compare with `bertforge finetune`.

python benchmarks/plain_multilabel.py MODEL TRAIN TEST [--epochs N]
"""

import argparse
import tempfile

import numpy as np
from scipy.special import expit
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=2e-4)
    args = parser.parse_args()
    set_seed(0)
    files = [read_task(name, FileSettings(task="multilabel")).examples for name in (args.train, args.test)]
    labels, tokenizer = (
        sorted({label for one in files[0] for label in one.labels}),
        AutoTokenizer.from_pretrained(args.model),
    )
    train, test = (
        [
            {**tokenizer(one.text, truncation=True), "labels": [float(name in one.labels) for name in labels]}
            for one in rows
        ]
        for rows in files
    )
    train, dev = train_test_split(train, test_size=0.1, random_state=0)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model, num_labels=len(labels), problem_type="multi_label_classification"
    )
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            scratch,
            per_device_train_batch_size=32,
            num_train_epochs=args.epochs,
            learning_rate=args.lr,
            warmup_steps=0.1,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = Trainer(model, arguments, train_dataset=train, processing_class=tokenizer)
        trainer.train()
        on_dev, on_test = trainer.predict(dev), trainer.predict(test)

    def f1(found, threshold: float, average: str = "micro") -> float:
        return f1_score(found.label_ids, expit(found.predictions) >= threshold, average=average, zero_division=0)

    for threshold in (0.5, max(np.arange(2, 39) / 40, key=lambda threshold: f1(on_dev, threshold))):
        print(
            f"Threshold {threshold}: micro F1 {f1(on_test, threshold):.3f}, macro {f1(on_test, threshold, 'macro'):.3f}"
        )


if __name__ == "__main__":
    main()
