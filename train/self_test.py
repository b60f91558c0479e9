"""The engine test that `bertforge doctor` runs on the ranks of a job."""

import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_grad
from torch.nn import functional as F

from ..common.gpus import Precision
from ..data.settings import DataSettings
from ..data.stream.batch import Batch
from ..data.stream.loader import shard_of
from .build import new_engine, new_model
from .runtime.ranks import Ranks
from .schedule import ScheduleSettings
from .settings import OptimizerSettings, Settings

_VOCAB, _LENGTH, _TARGETS = 100, 32, 8
_SMALL = {"layers": 2, "hidden": 64, "heads": 2, "intermediate": 64, "max_positions": _LENGTH, "dropout": 0.0}


def engine_error(settings: Settings, precision: Precision, ranks: Ranks) -> float:
    """Run one step of a small model, and return the largest relative error of any rank against fp32 PyTorch on a CPU.

    This checks each tensor's gradient after the exchange, the gradient norm, and the updated weights on every rank.
    """
    small = settings.model.model_copy(update=_SMALL)
    train = settings.train.model_copy(update={"deepspeed_config": None, "steps": 1})
    # The recipe's warm-up would leave 16-bit weights unchanged by the first step.
    learning = {"optimizer": OptimizerSettings(lr=0.01), "schedule": ScheduleSettings(warmup=0)}
    settings = settings.model_copy(update={"model": small, "train": train, "data": DataSettings(), **learning})
    engine = new_engine(new_model(settings, _VOCAB), settings, precision, ranks, micro_batch=2)
    engine.zero.restore_scaler({"cur_scale": 256.0})  # low enough not to overflow; only fp16 has a scale

    rows = 3 * ranks.size + 1  # so that the ranks get shards of different sizes
    tokens = torch.randint(_VOCAB, (rows, _LENGTH + _TARGETS), generator=torch.Generator().manual_seed(0))
    batch = Batch.of_whole_rows(tokens[:, :_LENGTH], tokens[:, _LENGTH:])
    engine.accumulate(Batch(*(field[shard_of(range(rows), ranks.rank, ranks.size)] for field in batch)), step=1)

    plain = new_model(settings, _VOCAB)
    F.cross_entropy(plain(*batch.inputs).tokens.mT, batch.labels).backward()
    pairs = zip(engine.model.parameters(), plain.parameters(), strict=True)
    expected = {ours: theirs.grad for ours, theirs in pairs if theirs.grad is not None}
    errors = [
        (safe_get_full_grad(weight).cpu() / engine.zero.loss_scale - gradient).norm() / gradient.norm()
        for weight, gradient in expected.items()
    ]
    update, _ = engine.update(1)
    errors.append((update.grad_norm / torch.nn.utils.get_total_norm(expected.values()) - 1).abs())
    engine.exchange.finish()
    # One step changes the weights too little for a tolerance, so any difference from the master weights counts as 100%.
    errors += [(weight != safe_get_full_fp32_param(weight).to(weight.dtype)).any().float().cpu() for weight in expected]
    return float(torch.tensor(ranks.gather(float(torch.stack(errors).max()))).max())
