"""The GPUs that `doctor --gpu` can name. A name without a size is the smallest version."""

from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory: int


GPUS = {
    "v100": Gpu("V100", (7, 0), 16 * 2**30),
    "v100-32gb": Gpu("V100", (7, 0), 32 * 2**30),
    "a100": Gpu("A100", (8, 0), 40 * 2**30),
    "a100-80gb": Gpu("A100", (8, 0), 80 * 2**30),
    "h100": Gpu("H100", (9, 0), 80 * 2**30),
}
