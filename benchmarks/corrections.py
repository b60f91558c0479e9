"""The whole loop: train with some classes rare, serve, correct, review, update under load; then try bad corrections.

python benchmarks/corrections.py MODEL TRAIN TEST --out NEW_DIR
"""

import argparse
import random
import subprocess
from collections import Counter
from pathlib import Path

import httpx
from load import BERTFORGE, answers, read_sheet, server, update_under_load

from bertforge.tasks.files.loading import read_task
from bertforge.tasks.files.sheets import write_sheet
from bertforge.tasks.settings import FileSettings

RARE_ROWS, CORRECTED_ROWS = 3, 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rare-classes", type=int, default=10)
    args = parser.parse_args()
    rng, out, state = random.Random(0), args.out, f"--state={args.out / 'state'}"
    train, test = (
        [{"text": one.text, "label": one.label} for one in read_task(name, FileSettings()).examples]
        for name in (args.train, args.test)
    )
    rng.shuffle(train)
    labels = sorted({row["label"] for row in train})
    rare, seen = rng.sample(labels, args.rare_classes), Counter()
    dev, earlier, later = train[: len(train) // 10], [], []
    for row in train[len(dev) :]:
        seen[row["label"]] += 1
        if row["label"] not in rare or seen[row["label"]] <= RARE_ROWS:
            earlier.append(row)
        elif seen[row["label"]] <= RARE_ROWS + CORRECTED_ROWS:
            later.append(row)
    out.mkdir()
    write_sheet(out / "earlier.csv", earlier)
    write_sheet(out / "dev.csv", dev)
    files = [f"--train={out / 'earlier.csv'}", f"--dev={out / 'dev.csv'}"]
    subprocess.run([BERTFORGE, "finetune", args.model, *files, f"--out={out / 'model'}"], check=True)

    with (
        server(BERTFORGE, "serve", out / "model", "--port=0", state) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):

        def tell(stage: str) -> None:
            predicted = answers(client, [row["text"] for row in test])
            right = Counter(
                (row["label"] in rare, row["label"] == one["label"]) for row, one in zip(test, predicted, strict=True)
            )
            fractions = [right[group, True] / (right[group, True] + right[group, False]) for group in (True, False)]
            print(
                f"{stage}: version {predicted[0]['version']};",
                f"rare classes {fractions[0]:.1%}, the rest {fractions[1]:.1%}",
                flush=True,
            )

        def correct(rows: list[dict], sheet: Path) -> None:
            for row in rows:
                client.post("/feedback", json=row).raise_for_status()
            subprocess.run([BERTFORGE, "review", f"--out={sheet}", f"--rows={len(rows)}", state], check=True)
            write_sheet(sheet, [row | {"approved": "yes"} for row in read_sheet(sheet)])
            subprocess.run([BERTFORGE, "approve", sheet, state], check=True)

        tell("Before")
        correct(later, out / "review.csv")
        subprocess.run([BERTFORGE, "report", f"--out={out / 'report'}", state], check=True)
        update_under_load(client, port, [row["text"] for row in test], [*files, state])
        tell("After")
        correct([row | {"label": rng.choice(rare)} for row in earlier[:500]], out / "wrong.csv")
        subprocess.run([BERTFORGE, "update", *files, state, "train.epochs=1"])
        tell("After wrong corrections")


if __name__ == "__main__":
    main()
