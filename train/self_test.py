"""Measurements of this installation, on the ranks of the job."""

import time

import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_grad
from torch.nn import functional as F

from ..data.batch import Batch
from ..data.settings import DataSettings
from ..data.stream import share
from .engine import Engine, new_model
from .ranks import Ranks
from .settings import Precision, Settings

_VOCAB, _LENGTH, _TARGETS = 100, 32, 8
_SMALL = {"layers": 2, "hidden": 64, "heads": 2, "intermediate": 64, "max_positions": _LENGTH, "dropout": 0.0}
_ALL_REDUCE_BYTES = 64 * 2**20


def gradient_error(settings: Settings, precision: Precision, ranks: Ranks) -> float:
    """The largest relative error of ZeRO-2's gradient of any tensor, against plain fp32 PyTorch on one CPU."""
    small = settings.model.model_copy(update=_SMALL)
    train = settings.train.model_copy(update={"deepspeed_config": None})
    settings = settings.model_copy(update={"model": small, "train": train, "data": DataSettings()})
    engine = Engine(new_model(settings, _VOCAB), settings, precision, ranks, micro_batch=2)
    engine.zero.loss_scaler.cur_scale = scale = 256.0 if precision == "fp16" else 1.0

    rows = 3 * ranks.size + 1  # so that the shares differ
    tokens = torch.randint(_VOCAB, (rows, _LENGTH + _TARGETS), generator=torch.Generator().manual_seed(0))
    batch = Batch.of_whole_rows(tokens[:, :_LENGTH], tokens[:, _LENGTH:])
    engine.accumulate(Batch(*(field[share(range(rows), ranks.rank, ranks.size)] for field in batch)), step=1)

    plain = new_model(settings, _VOCAB)
    F.cross_entropy(plain(*batch.inputs).tokens.mT, batch.labels).backward()
    errors = [
        (safe_get_full_grad(ours).cpu() / scale - theirs.grad).norm() / theirs.grad.norm()
        for ours, theirs in zip(engine.model.parameters(), plain.parameters(), strict=True)
        if theirs.grad is not None
    ]
    return float(torch.stack(errors).max())


def all_reduce_bandwidth(ranks: Ranks) -> float:
    """Bytes a second over each rank's link (NCCL's "bus bandwidth"), at the best of three."""
    payload = torch.zeros(_ALL_REDUCE_BYTES // 4, device=ranks.device)
    seconds = []
    for _ in range(3):
        ranks.sum(0)
        start = time.perf_counter()
        dist.all_reduce(payload)
        payload[0].item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    return 2 * (ranks.size - 1) / ranks.size * _ALL_REDUCE_BYTES / min(seconds)
