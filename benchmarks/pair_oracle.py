"""Judge the rows and pairs of a corpus by a public BERT in stock `transformers`.

python benchmarks/pair_oracle.py CORPUS [--model NAME] [--rows N]

CORPUS is prepared with that model's tokenizer and --sentences.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F
from transformers import AutoTokenizer, BertForPreTraining, DataCollatorForLanguageModeling, set_seed

from bertforge.data.settings import DataSettings, PairTask
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.stream.mixture import Mixture, open_mixture
from bertforge.data.stream.rows import Rows


def describe_pairs(mixture: Mixture, task: PairTask) -> str:
    """Over one epoch."""
    rows, manifest = Rows(mixture, "train", DataSettings(pair_task=task), seed=0), mixture.first.manifest
    seen = [np.zeros(shard.tokens, dtype=bool) for shard in manifest.splits["train"]]
    filled, in_pairs, lengths, labels = 0, 0, [], []
    for number in range(rows.per_epoch):
        for pieces, label in rows.sequences(number):
            size = 1 + sum(piece.length + 1 for piece in pieces)
            filled += size
            for piece in pieces:
                seen[piece.shard_number][piece.begin : piece.end] = True
            if label != NO_LABEL:
                in_pairs += size
                lengths.append([pieces[0].length, pieces[1].length])
                labels.append(label)
    # Each pair of lengths votes for the label that it had in one half, and is scored on the other.
    votes, (first, second), signs = np.zeros((32, 32)), np.array(lengths).T // 4, 2 * np.array(labels) - 1
    np.add.at(votes, (first[::2], second[::2]), signs[::2])
    guessed = ((votes[first[1::2], second[1::2]] > 0) == (signs[1::2] > 0)).mean()
    return (
        f"{task}: fill {filled / (128 * rows.per_epoch):.2%}, coverage {np.concatenate(seen).mean():.1%}, "
        f"{in_pairs / filled:.1%} of the tokens in pairs, {np.mean(labels):.1%} negatives, "
        f"{guessed:.1%} accuracy from the lengths alone"
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--rows", type=int, default=300)
    args = parser.parse_args()
    mixture, model = open_mixture(args.corpus), BertForPreTraining.from_pretrained(args.model).eval()
    print(describe_pairs(mixture, "nsp"), describe_pairs(mixture, "sop"), sep="\n", flush=True)
    set_seed(0)
    collate = DataCollatorForLanguageModeling(AutoTokenizer.from_pretrained(args.model), mlm_probability=0.15)

    def score(input_ids, segments, labels):
        output = model.bert(input_ids[None], token_type_ids=segments[None])
        logits = model.cls.predictions(output.last_hidden_state[0, labels != NO_LABEL])
        losses = F.cross_entropy(logits, labels[labels != NO_LABEL], reduction="none")
        return losses.tolist(), int(model.cls.seq_relationship(output.pooler_output).argmax())

    batch = Rows(mixture, "train", DataSettings(pair_task="nsp"), seed=0).batch(range(args.rows), 0.15)
    labels = torch.full_like(batch.input_ids, NO_LABEL).scatter(1, batch.targets, batch.labels)
    right, ours, stock = [], [], []
    for row, slot in (batch.pair_labels != NO_LABEL).nonzero().tolist():
        sequence = (batch.positions[row] == 0).cumsum(0)
        own = sequence == sequence[batch.pair_places[row, slot]]
        input_ids, segments, answers = batch.input_ids[row, own], batch.segments[row, own], labels[row, own]
        losses, guess = score(input_ids, segments, answers)
        right.append(guess == int(batch.pair_labels[row, slot]))
        ours += losses
        masked_anew = collate([answers.where(answers != NO_LABEL, input_ids).tolist()])
        stock += score(masked_anew["input_ids"][0], segments, masked_anew["labels"][0])[0]
    print(f"{args.model} has an accuracy of {np.mean(right):.1%} on {len(right)} NSP pairs")
    for name, losses in (("our masks", ours), ("the stock collator's", stock)):
        print(f"MLM loss under {name}: {np.mean(losses):.3f} ± {np.std(losses) / len(losses) ** 0.5:.3f}")


if __name__ == "__main__":
    main()
