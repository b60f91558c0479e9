"""Held-out loss of a model whose positions were just extended, by each method and before any training.

python benchmarks/positions.py MODEL CORPUS [--length N] [--rows N]
"""

import argparse

import torch
from torch.nn import functional as F

from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.stream.mixture import Mixture, open_mixture
from bertforge.data.stream.rows import Rows
from bertforge.hub.init_from import import_source, source_settings
from bertforge.model.heads import PretrainingModel
from bertforge.recipes.loader import load_settings

SHORT = 128


@torch.no_grad()
def losses(model: PretrainingModel, mixture: Mixture, length: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each masked token, with its position."""
    found, positions = [], []
    for row in Rows.held_out(mixture, length).batch(range(count)).split(1):
        scored = row.labels != NO_LABEL
        found.append(F.cross_entropy(model(*row.inputs).tokens[scored], row.labels[scored], reduction="none"))
        positions.append(row.positions.gather(1, row.targets)[scored])
    return torch.cat(found), torch.cat(positions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--length", type=int, default=1_024)
    parser.add_argument("--rows", type=int, default=8)
    args = parser.parse_args()
    torch.manual_seed(0)
    source, longer = source_settings(args.model), f"model.max_positions={args.length}"
    old = source.max_positions
    methods = {"Not extended": []}
    if source.modern:
        methods |= {"Base raised": [longer], "Base unchanged": [longer, f"model.rope_base={source.rope_base}"]}
    else:
        methods |= {f"`{name}`": [longer, f"model.extension={name}"] for name in ("keep", "interpolate")}
        methods |= {"Plain copies": [longer], "Random rows": [longer]}
    print(f"| | Rows of {SHORT} | Rows of {args.length:,}, up to {old} | Past {old} |\n" + "|---" * 4 + "|")
    for name, changes in methods.items():
        given = [f"model.init_from={args.model}", f"data.corpus={args.corpus}", f"data.seq_len={SHORT}"]
        settings = load_settings("continue", given + changes)
        mixture = open_mixture(settings.data.corpus)
        model = PretrainingModel(settings.model, mixture.vocabulary.size).eval()
        model.load_state_dict(import_source(settings, mixture)[0])
        if name in ("Plain copies", "Random rows"):
            table = model.encoder.embeddings.positions.weight.data[source.position_offset :]
            copies = table[torch.arange(old, args.length) % old]
            table[old:] = copies if name == "Plain copies" else source.init_std * torch.randn_like(copies)
        cells = [f"{losses(model, mixture, SHORT, 4 * args.rows)[0].mean():.3f}", "", ""]
        if changes:
            found, positions = losses(model, mixture, args.length, args.rows)
            cells[1:] = f"{found[positions < old].mean():.3f}", f"{found[positions >= old].mean():.3f}"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
