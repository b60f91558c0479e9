"""Held-out loss when added tokens start from their former pieces, and when they start from random rows.

python benchmarks/terms.py MODEL CORPUS [section.key=value ...]    CORPUS has MODEL's tokenizer with added tokens
"""

import argparse
import tempfile
from pathlib import Path

from ours import pretrain
from transformers import AutoModelForMaskedLM, set_seed

from bertforge.data.corpus import open_corpus
from bertforge.data.tokenizer.load import load_tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as random_rows:
        set_seed(0)
        tokenizer = load_tokenizer(str(open_corpus(args.corpus).tokenizer_dir))
        model = AutoModelForMaskedLM.from_pretrained(args.model)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.save_pretrained(random_rows)
        tokenizer.save_pretrained(random_rows)
        for name, source in (("Former pieces", args.model), ("Random rows", random_rows)):
            arguments = ["continue", f"model.init_from={source}", f"data.corpus={args.corpus}", *args.overrides]
            lines = pretrain(arguments, until=lambda line: False)
            print(
                name,
                *(f"step {line['step']}: {line['eval_loss']:.3f}" for line in lines if "eval_loss" in line),
                sep="; ",
            )


if __name__ == "__main__":
    main()
