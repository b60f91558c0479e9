"""The Python API, which the commands call too. docs/api.md describes it."""

import logging
import os

from ..common.errors import UserError
from ..data.settings import Source
from .corpus import prepare, train_tokenizer
from .models import Model, compare, finetune, load
from .planning import plan
from .pretraining import export, pretrain

__all__ = [
    "Model",
    "Source",
    "UserError",
    "compare",
    "export",
    "finetune",
    "load",
    "plan",
    "prepare",
    "pretrain",
    "train_tokenizer",
]

# transformers would fetch GPU kernels from the Hub, which runs downloaded code and fails without a network.
os.environ["USE_HUB_KERNELS"] = "0"
# For a model with only pytorch_model.bin, it would ask the Hub to convert it, in a pull request to its owner.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
# DeepSpeed sets its logger's level on import and again later, but a filter outlasts both.
logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
