"""What one augmentation gains on perturbed text and costs on clean text, over several seeds.

python benchmarks/augmentation.py MODEL TRAIN TEST homophones|slot_values|paraphrases [section.key=value ...]

The baseline gets as many plain copies as the augmentation adds, and more epochs for any beyond
one copy of each example, so both train for about as many steps. For paraphrases, --paraphrases
names a file that rewords texts of both TRAIN and TEST.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from bertforge import api
from bertforge.common.devices import best_device
from bertforge.common.settings import load_sections
from bertforge.tasks.augment.paraphrases import paraphrased
from bertforge.tasks.augment.perturb import Perturber
from bertforge.tasks.augment.slot_values import ValueSwapper
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.models.opening import open_task_model
from bertforge.tasks.predictor import Predictor
from bertforge.tasks.settings import AugmentSettings, FinetuneSettings

TEST_SEED, HOMOPHONES = 1_000, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("augmentation", choices=("homophones", "slot_values", "paraphrases"))
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--paraphrases", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_intermixed_args()
    settings = load_sections(FinetuneSettings, args.settings, "finetune")
    clean, rows = read_task(args.test, settings.data).examples, len(read_task(args.train, settings.data).examples)
    if args.augmentation == "homophones":
        augmented = ["augment.share=1", "augment.typos=0", f"augment.homophones={HOMOPHONES}"]
        perturbed = list(
            map(Perturber(AugmentSettings(share=1, typos=0, homophones=HOMOPHONES), TEST_SEED).perturbed, clean)
        )
    elif args.augmentation == "slot_values":
        augmented, perturbed = ["augment.slot_values=1"], list(map(ValueSwapper(clean, TEST_SEED).swapped, clean))
    else:
        augmented, perturbed = (
            [f"augment.paraphrases={args.paraphrases}"],
            paraphrased(args.paraphrases, "utf-8", clean),
        )

    def run(changes: list[str]) -> tuple[list[float], float]:
        """Return the two scores, and the number of copies for each example."""
        with tempfile.TemporaryDirectory() as folder:
            fixed = ["train.keep=last", "train.out_of_scope_share=0", "train.dev_share=0.05"]
            facts = api.finetune(args.model, args.train, Path(folder, "model"), [*fixed, *args.settings, *changes])
            predictor = Predictor(open_task_model(f"{folder}/model", best_device()))
        copies = sum(count for name, count in facts.items() if name.startswith("generated_"))
        scores = [predictor.score(one).main[1] for one in (clean, perturbed)]
        return scores, copies / (rows - facts["rows"])

    results = []
    for seed in range(args.seeds):
        with_it, copies = run([*augmented, f"run.seed={seed}"])
        epochs = round(settings.train.epochs * max(1, (1 + copies) / 2))
        without, _ = run(
            [f"augment.share={min(1, copies)}", "augment.typos=0", f"train.epochs={epochs}", f"run.seed={seed}"]
        )
        results.append([without, with_it])
    for name, scores in zip(("clean", "perturbed"), 100 * np.transpose(results, (2, 0, 1)), strict=True):
        gains = ", ".join(f"{after - before:+.1f}" for before, after in scores)
        print(f"{args.augmentation}, {name}: {scores[:, 0].mean():.1f} to {scores[:, 1].mean():.1f} (by seed: {gains})")


if __name__ == "__main__":
    main()
