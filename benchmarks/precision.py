"""How far a public model's bf16 gradient on a CPU is from its fp32 one, with our attention and with stock SDPA.

python benchmarks/precision.py MODEL CORPUS [--batches N]
"""

import argparse
import copy
import statistics
from unittest.mock import patch

import torch
from torch.nn import functional as F

from bertforge.data.batch import Batch
from bertforge.data.mixture import open_mixture
from bertforge.data.rows import Rows
from bertforge.launcher.recipe import load_settings
from bertforge.launcher.source import import_source
from bertforge.model.attention import Attention
from bertforge.model.layers import Dropout
from bertforge.train.engine.engine import new_model
from bertforge.train.loss import summed_loss

ROWS = 4
stock_linear = F.linear


def linear_in_fp32(x, weight, bias=None):
    """What bf16 hardware computes, which adds up in fp32, and quick on a CPU that has none."""
    return stock_linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)


def stock_sdpa(attention, mask, query, key, value):
    return F.scaled_dot_product_attention(query, key, value, mask.to(query.dtype))


def gradients(model: torch.nn.Module, batch: Batch) -> list[torch.Tensor]:
    loss = summed_loss(model(*batch.inputs).tokens, batch.labels)
    return list(torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--batches", type=int, default=15)
    args = parser.parse_args()
    changes = [f"model.init_from={args.model}", f"data.corpus={args.corpus}", "data.seq_len=128", "model.dropout=0"]
    settings = load_settings("continue", changes)
    mixture = open_mixture(settings.data.corpus)
    model = new_model(settings, mixture.vocabulary.size)
    model.load_state_dict(import_source(settings, mixture)[0])
    exact_model, rows = copy.deepcopy(model.bfloat16()).float(), Rows(mixture, "train", settings.data, seed=0)
    F.linear = linear_in_fp32
    variants = {
        "bertforge": patch.object(Dropout, "rate", 0.0),
        "bertforge, on its path for dropout": patch.object(Dropout, "rate", 1e-9),  # too low to drop anything
        "Stock SDPA": patch.object(Attention, "_mix", stock_sdpa),
    }
    whole, worst = ({name: [] for name in variants} for _ in range(2))
    for number in range(args.batches):
        batch = rows.batch(range(number * ROWS, (number + 1) * ROWS))
        exact = gradients(exact_model, batch)
        sizes = torch.stack([gradient.norm() for gradient in exact])
        for name, variant in variants.items():
            with variant:
                found = gradients(model, batch)
            errors = torch.stack([(ours - truth).norm() for ours, truth in zip(found, exact, strict=True)])
            whole[name].append(float(errors.norm() / sizes.norm()))
            worst[name].append(float((errors / sizes).max()))
    print(
        "| Attention | Whole gradient, median | Worst tensor, median | Worst tensor, worst batch |\n" + "|---" * 4 + "|"
    )
    for name in variants:
        cells = statistics.median(whole[name]), statistics.median(worst[name]), max(worst[name])
        print(f"| {name} |", *(f"{cell:.1%} |" for cell in cells))


if __name__ == "__main__":
    main()
