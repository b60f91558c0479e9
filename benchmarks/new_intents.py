"""Leave some intents out of training, then defer, discover, approve and learn them while the server is under load.

python benchmarks/new_intents.py MODEL TRAIN TEST --out DIR [--elsewhere FILE] [--seed N]

TEST is the traffic. The new intents are scored on their rows of TRAIN, which no model has seen. The script plays the
reviewer: it names each cluster that is mostly one new intent, and strikes out none of its stray queries.
"""

import argparse
import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import httpx
import numpy as np
from load import BERTFORGE, answers, read_sheet, server, update_under_load

from bertforge.serve.store import Store
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.files.sheets import write_sheet
from bertforge.tasks.settings import FileSettings

ANSWERED, FIRST_CLUSTERS = 0.85, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("settings", nargs="*", help="of the fine-tuning and the update")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--elsewhere", help="queries on other subjects")
    parser.add_argument("--embedder")
    parser.add_argument("--left-out", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    rng, out, state = random.Random(args.seed), args.out, f"--state={args.out / 'state'}"
    train, test = (
        [{"text": one.text, "label": one.label} for one in read_task(name, FileSettings()).examples]
        for name in (args.train, args.test)
    )
    new = rng.sample(sorted({row["label"] for row in train}), args.left_out)
    rng.shuffle(train)
    known, unseen = ([row for row in train if (row["label"] in new) == is_new] for is_new in (False, True))
    out.mkdir(exist_ok=True)
    write_sheet(out / "dev.csv", known[: len(known) // 10])
    write_sheet(out / "train.csv", known[len(known) // 10 :])
    files = [f"--train={out / 'train.csv'}", f"--dev={out / 'dev.csv'}", *args.settings]
    subprocess.run([BERTFORGE, "finetune", args.model, *files, f"--out={out / 'model'}"], check=True)

    with (
        server(BERTFORGE, "serve", out / "model", "--port=0", "--keep-deferred", state) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        before, is_old = (
            answers(client, [row["text"] for row in test]),
            np.array([row["label"] not in new for row in test]),
        )
        confidences, deferred = (np.array([one[field] for one in before]) for field in ("confidence", "defer"))
        threshold = np.quantile(confidences[is_old], 1 - ANSWERED)
        answered, handed_over = 1 - deferred[is_old].mean(), deferred[~is_old].mean()
        print(f"At the default threshold: {answered:.1%} answered, {handed_over:.1%} deferred.")
        print(f"At {threshold:.3f}: {ANSWERED:.0%} answered, {(confidences[~is_old] < threshold).mean():.1%} deferred.")

        embedder = [f"--model={args.embedder}"] if args.embedder else []
        subprocess.run([BERTFORGE, "discover", f"--out={out / 'clusters.csv'}", state, *embedder], check=True)
        name_clusters(out / "clusters.csv", {row["text"]: row["label"] for row in test}, new)
        subprocess.run([BERTFORGE, "approve", out / "clusters.csv", state], check=True)
        if args.elsewhere:
            others = answers(client, [one.text for one in read_task(args.elsewhere, FileSettings(), False).examples])
            print(f"Other subjects: {np.mean([one['confidence'] < threshold for one in others]):.1%} deferred.")

        update_under_load(client, port, [row["text"] for row in test], [*files, state])
        after = answers(client, [row["text"] for row in test])
        learnt = {row.text for row in Store(out / "state").approved("model")}
        for name, kept in (("all", is_old), ("unseen", is_old & [row["text"] not in learnt for row in test])):
            was, now = (are_right(test, found)[kept].mean() for found in (before, after))
            print(f"Old intents, {name} {kept.sum():,} test rows: {was:.1%} before and {now:.1%} after.")
        of_new = are_right(unseen, answers(client, [row["text"] for row in unseen])).mean()
        print(f"New intents: {of_new:.1%} of {len(unseen):,} unseen rows.")
        print(f"New intents, in the traffic: {are_right(test, after)[~is_old].mean():.1%}.")


def name_clusters(sheet: Path, truth: dict[str, str], new: list[str]) -> None:
    labels, clusters = defaultdict(Counter), read_sheet(sheet)
    for query in read_sheet(sheet.with_suffix(".queries.csv")):
        labels[query["cluster"]][truth.get(query["text"])] += 1
    for cluster in clusters:
        ((label, count),) = labels[cluster["cluster"]].most_common(1)
        cluster["name"] = label if label in new and 2 * count > int(cluster["size"]) else ""
    write_sheet(sheet, clusters)
    found = {cluster["name"] for cluster in clusters[:FIRST_CLUSTERS]} - {""}
    print(f"{len(found)} of {len(new)} intents are among the first {FIRST_CLUSTERS} clusters.", flush=True)


def are_right(rows: list[dict], predictions: list[dict]) -> np.ndarray:
    return np.array([row["label"] == one["label"] for row, one in zip(rows, predictions, strict=True)])


if __name__ == "__main__":
    main()
