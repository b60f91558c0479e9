"""Give the new labels of a trained head a start that can compete with the known ones."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..predictor import Predictor
from .trainer import Feature, collate

BATCH = 32
PENALTY = 0.003  # on the squared change of the weights


def fit_new_rows(predictor: Predictor, features: Sequence[Feature], rows: list[int]) -> None:
    """Fit these rows of the output layer by logistic regression, while all other weights stay as they are.

    The known labels start several nats ahead, and a short fine-tuning would end before a new one had caught up.
    """
    model, layer = predictor.model, predictor.model.output_layers()[-1]
    by_length = sorted(features, key=lambda feature: len(feature.windows[0].ids))
    groups = (by_length[start : start + BATCH] for start in range(0, len(by_length), BATCH))
    batches = [collate(predictor.windows, model.kind, group)["batch"] for group in groups]
    inputs: list[Tensor] = []  # of the output layer, for each batch
    with torch.no_grad(), layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        for batch in batches:
            model.logits(batch.inputs)
    start_values = torch.cat((layer.weight, layer.bias[:, None]), dim=1).detach()
    change = torch.zeros_like(start_values[rows], requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=40, line_search_fn="strong_wolfe")

    def changed() -> tuple[Tensor, Tensor]:
        values = start_values.index_add(0, torch.tensor(rows, device=change.device), change)
        return values[:, :-1], values[:, -1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        total, (weight, bias) = PENALTY * change[:, :-1].square().sum(), changed()
        for x, batch in zip(inputs, batches, strict=True):
            logits = model.kind.logits(
                SimpleNamespace(logits=F.linear(x, weight, bias)), batch.inputs["attention_mask"]
            )
            total = total + model.kind.loss(logits, batch.targets_on(x.device)) / len(batches)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    with torch.no_grad():
        for parameter, values in zip((layer.weight, layer.bias), changed(), strict=True):
            parameter.copy_(values)
