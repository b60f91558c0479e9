"""The models that a plan chooses among. Each is a shipped recipe with some changes."""

import math
from typing import Any, NamedTuple

from ..reader import read_recipe


class Size(NamedTuple):
    recipe: str
    changes: dict[str, Any]
    batch_tokens: int  # the batch that its learning rate is meant for
    lr_source: str

    def value(self, name: str) -> Any:
        return (read_recipe(self.recipe) | self.changes)[name]


def _between(layers: int, hidden: int, intermediate: int, lr: float, batch_tokens: int) -> Size:
    shape = {"layers": layers, "hidden": hidden, "heads": hidden // 64, "intermediate": intermediate}
    changes: dict[str, Any] = {f"model.{key}": value for key, value in shape.items()}
    # The initialisation of Nguyen and Salazar (2019), as in `small`. At the width of `large` it is the usual 0.02.
    changes |= {"model.init_std": round(math.sqrt(0.4 / hidden), 3), "optimizer.lr": lr}
    return Size("base", changes, batch_tokens, "lies between those of `small` and `base`, and has not been tuned")


_MODERN_BERT = "is ModernBERT's for this size (arXiv:2412.13663)"
SIZES = [
    Size("small", {}, 2**11, "is that of the recipe `small`"),
    # The shapes of Ettin (arXiv:2507.11412).
    _between(7, 256, 384, 1.5e-3, 2**15),
    _between(10, 384, 576, 1.2e-3, 2**16),
    _between(19, 512, 768, 1e-3, 2**18),
    Size("base", {}, 2**19, _MODERN_BERT),
    Size("large", {}, 2**19, _MODERN_BERT),
]
CONTINUED = Size("continue", {}, 1, "is that of the recipe `continue`")
# A source that has lost layers or its vocabulary has much to learn again, and a teacher has much to show.
RETRAINED = Size(
    "continue",
    {"optimizer.lr": 2e-4, "data.seq_len": 128, "phase2.share": 0.1, "phase2.seq_len": 512, "schedule.warmup": 0.05},
    1,
    "did better than that of `continue` for four layers of BERT",
)


def for_post_ln(size: Size) -> Size:
    """The 2018 architecture is less stable, so it does not get the learning rates of Pre-LN models."""
    return Size(size.recipe, size.changes | {"optimizer.lr": 1e-4}, 1, "is BERT's (Devlin et al., 2018)")
