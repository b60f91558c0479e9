"""How soon bertforge reaches the held-out loss that a default BertForMaskedLM has after some minutes of training.

python benchmarks/time_to_loss.py RECIPE [section.key=value ...] [--minutes 15] [--baseline FILE]
"""

import argparse
import json
import statistics
from pathlib import Path

from ours import pretrain, resolve
from peer import fit
from transformers import BertConfig, BertForMaskedLM, set_seed

from bertforge.data.corpus import open_corpus
from bertforge.tasks.language_model.masked_lm import score_held_out
from bertforge.train.settings import Settings

MASK_RATE = 0.15
WARMUP = 0.06
TIMING_STEPS = 30
EVAL_EVERY = 20


def train_default_bert(settings: Settings, batch: int, steps: int, rate: float) -> tuple[float, float]:
    """Its seconds a step, and its loss on the rows and masks that bertforge evaluates."""
    corpus, shape = open_corpus(settings.data.corpus), settings.model
    set_seed(0)
    config = BertConfig(
        vocab_size=corpus.manifest.tokenizer.size,
        pad_token_id=corpus.manifest.tokenizer.pad,
        hidden_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.intermediate * 3 // 2 if shape.modern else shape.intermediate,  # GeGLU has 3 matrices
    )
    model = BertForMaskedLM(config)
    options = {"max_steps": steps, "warmup_steps": round(WARMUP * steps), "learning_rate": rate}
    seconds = fit(model, settings, MASK_RATE, per_device_train_batch_size=batch, **options)
    return seconds, score_held_out(model.eval(), corpus, settings.data.seq_len, settings.eval.rows)["mlm_loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--minutes", type=float, default=15, help="for each of the baseline's learning rates")
    parser.add_argument("--rates", type=float, nargs="+", default=[5e-4, 1e-3, 2e-3])
    parser.add_argument("--batch", type=int, default=16, help="the baseline's")
    parser.add_argument("--seeds", type=int, default=3, help="of bertforge")
    parser.add_argument("--baseline", type=Path, help="keeps the baseline's losses for later runs; it is timed anew")
    args = parser.parse_args()
    settings, arguments = resolve(args.recipe, args.overrides)

    # The Trainer's schedule needs a number of steps beforehand.
    seconds, _ = train_default_bert(settings, args.batch, TIMING_STEPS, args.rates[0])
    if args.baseline and args.baseline.exists():
        baseline = json.loads(args.baseline.read_text())
    else:
        steps = round(60 * args.minutes / seconds)
        print(f"The baseline takes {steps} steps at each learning rate.", flush=True)
        losses = {rate: train_default_bert(settings, args.batch, steps, rate)[1] for rate in args.rates}
        baseline = {"steps": steps, "losses": losses}
        if args.baseline:
            args.baseline.write_text(json.dumps(baseline))
    target, their_seconds = min(baseline["losses"].values()), baseline["steps"] * seconds
    print(
        f"BertForMaskedLM, {baseline['steps']} steps in {their_seconds:.0f} s",
        f"Its loss at each learning rate: {baseline['losses']}",
        sep="\n",
    )

    for seed in range(args.seeds):
        changes = [f"run.seed={seed}", f"eval.every={EVAL_EVERY}"]
        lines = pretrain([*arguments, *changes], until=lambda line: line.get("eval_loss", target + 1) <= target)
        last, trained = lines[-1], [line for line in lines if "tokens" in line]
        # As for the baseline: at the median speed, which leaves out start-up and evaluation.
        our_seconds = trained[-1]["tokens"] / statistics.median(line["tokens_per_s"] for line in trained)
        verdict = f"{their_seconds / our_seconds:.1f}x sooner" if last["eval_loss"] <= target else "not reached"
        print(f"bertforge, seed {seed}: {last['eval_loss']:.3f} at step {last['step']}, {our_seconds:.0f} s: {verdict}")


if __name__ == "__main__":
    main()
