"""Cut the weights into the blocks that ranks exchange, one at a time, while they compute."""

from typing import NamedTuple

from torch import nn

from ...data.stream.loader import shard_of
from ...model.heads import PretrainingModel

# More blocks overlap better, and each costs some kernel launches in every step.
LAYER_BLOCKS = 6


class Block(NamedTuple):
    weights: list[nn.Parameter]
    first_user: nn.Module  # the forward pass needs none of the weights before it enters this module
    decayed: bool


def weight_blocks(model: PretrainingModel) -> list[Block]:
    """In the order in which the forward pass needs them. The backward pass finishes them in reverse."""
    embeddings, layers = model.encoder.embeddings, list(model.encoder.layers)
    count = min(LAYER_BLOCKS, len(layers))
    stages: list[list[nn.Module]] = [[embeddings]]
    stages += [[layers[index] for index in shard_of(range(len(layers)), block, count)] for block in range(count)]
    stages[-1] += [head for head in (model.mlm, model.pair) if head is not None]
    # Norms and biases are tiny, and take no weight decay, so those of all layers make one block.
    vectors = Block([weight for weight in _trained(model) if weight.ndim == 1], embeddings, decayed=False)
    matrices = (
        Block([weight for weight in _trained(*stage) if weight.ndim > 1], stage[0], decayed=True) for stage in stages
    )
    return [vectors, *matrices]


def _trained(*modules: nn.Module) -> list[nn.Parameter]:
    return [weight for module in modules for weight in module.parameters() if weight.requires_grad]
