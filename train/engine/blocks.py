"""Group the weights into blocks. Ranks exchange one block at a time while they compute."""

from typing import NamedTuple

from torch import nn

from ...data.stream.loader import shard_of
from ...model.heads import PretrainingModel

# More blocks overlap better with computation, but each adds kernel launches to every step.
LAYER_BLOCKS = 6


class Block(NamedTuple):
    weights: list[nn.Parameter]
    first_module: nn.Module  # the forward pass needs none of the weights before it enters this module
    decayed: bool


def weight_blocks(model: PretrainingModel) -> list[Block]:
    """Return the blocks in the order that the forward pass uses them. The backward pass finishes them in reverse."""
    embeddings, layers = model.encoder.embeddings, list(model.encoder.layers)
    count = min(LAYER_BLOCKS, len(layers))
    stages: list[list[nn.Module]] = [[embeddings]]
    stages += [[layers[index] for index in shard_of(range(len(layers)), block, count)] for block in range(count)]
    stages[-1] += [head for head in (model.mlm, model.pair) if head is not None]
    # Norms and biases are tiny, and take no weight decay, so those of all layers make one block.
    vectors = Block([weight for weight in _trainable(model) if weight.ndim == 1], embeddings, decayed=False)
    matrices = (
        Block([weight for weight in _trainable(*stage) if weight.ndim > 1], stage[0], decayed=True) for stage in stages
    )
    return [vectors, *matrices]


def _trainable(*modules: nn.Module) -> list[nn.Parameter]:
    return [weight for module in modules for weight in module.parameters() if weight.requires_grad]
