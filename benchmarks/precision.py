"""How far a public model's bf16 gradient on a CPU is from its fp32 one, with our attention and with stock SDPA.

python benchmarks/precision.py MODEL CORPUS [--batches N]
"""

import argparse
import copy
import statistics
from unittest.mock import patch

import torch
from torch.nn import functional as F

from bertforge.data.stream.batch import Batch
from bertforge.data.stream.mixture import open_mixture
from bertforge.data.stream.rows import Rows
from bertforge.hub.init_from import import_source
from bertforge.model.attention import Attention
from bertforge.model.cpu_ops import Dropout
from bertforge.recipes.loader import load_settings
from bertforge.train.build import new_model
from bertforge.train.objectives.cross_entropy import summed_loss

ROWS = 4
stock_linear = F.linear


def linear_in_fp32(x, weight, bias=None):
    """What bf16 hardware computes, which adds up in fp32, and quick on a CPU that has none."""
    return stock_linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)


def all_in_bf16(attention, mask, query, key, value):
    return ((query * query.shape[-1] ** -0.5) @ key.mT).add_(mask).softmax(dim=-1) @ value


def stock_sdpa(attention, mask, query, key, value):
    return F.scaled_dot_product_attention(query, key, value, mask.to(query.dtype))


def gradients(model: torch.nn.Module, batch: Batch) -> list[torch.Tensor]:
    loss = summed_loss(model(*batch.inputs).tokens, batch.labels)
    return list(torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad]))


def gradients_and_attention_calls(model: torch.nn.Module, batch: Batch) -> tuple[list[torch.Tensor], list[tuple]]:
    """Each call is the module, its mask, its query, key and value, and the gradient of its output."""
    calls, mix = [], Attention._mix

    def recording(attention, mask, *inputs):
        mixed = mix(attention, mask, *inputs)
        mixed.register_hook(lambda outer: calls.append((attention, mask, *(x.detach() for x in inputs), outer)))
        return mixed

    with patch.object(Attention, "_mix", recording):
        return gradients(model, batch), calls


def attention_error(attention: Attention, mask: torch.Tensor, *tensors: torch.Tensor) -> float:
    """Of the query's, the key's or the value's gradient, whichever is worst. Both sides get the same bf16 inputs."""

    def gradient(dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
        *inputs, outer = (x.bfloat16().to(dtype).requires_grad_() for x in tensors)
        return torch.autograd.grad(attention._mix(mask, *inputs), inputs, outer)

    pairs = zip(gradient(torch.bfloat16), gradient(torch.float32), strict=True)
    return max(float((found - exact).norm() / exact.norm()) for found, exact in pairs)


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
        "bertforge": patch.object(Dropout, "active_p", 0.0),
        "bertforge, on its path for dropout": patch.object(Dropout, "active_p", 1e-9),  # too low to drop anything
        "Scores rounded to bf16": patch.object(Attention, "_mix", all_in_bf16),
        "Stock SDPA": patch.object(Attention, "_mix", stock_sdpa),
    }
    errors = {name: [] for name in variants}
    for number in range(args.batches):
        batch = rows.batch(range(number * ROWS, (number + 1) * ROWS))
        exact, calls = gradients_and_attention_calls(exact_model, batch)
        sizes = torch.stack([gradient.norm() for gradient in exact])
        for name, variant in variants.items():
            with variant:
                found, alone = gradients(model, batch), max(attention_error(*call) for call in calls)
            off = torch.stack([(ours - truth).norm() for ours, truth in zip(found, exact, strict=True)])
            errors[name].append((alone, float(off.norm() / sizes.norm()), float((off / sizes).max())))
    print("| Median (range) | Attention alone, worst layer | Whole model | Its worst tensor |\n" + "|---" * 4 + "|")
    for name, rows_of_errors in errors.items():
        columns = zip(*rows_of_errors, strict=True)
        print(f"| {name} |", *(f"{statistics.median(x):.1%} ({min(x):.1%} to {max(x):.1%}) |" for x in columns))


if __name__ == "__main__":
    main()
