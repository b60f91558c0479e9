"""Whether a model's recent outputs still look like those on its dev set."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import ks_2samp

SIGNIFICANCE = 0.01
LEAST_EFFECT = 0.15  # with enough traffic, any difference is significant
FEWEST_OUTPUTS, MOST_OUTPUTS = 200, 10_000


class Drift(NamedTuple):
    flagged: bool
    statistic: float
    p_value: float
    outputs: int


def measure_drift(reference: Sequence[float], recent: Sequence[float]) -> Drift:
    found = ks_2samp(reference, recent, method="asymp")
    statistic, p_value = float(found.statistic), float(found.pvalue)
    return Drift(p_value < SIGNIFICANCE and statistic >= LEAST_EFFECT, statistic, p_value, len(recent))


class DriftWatch:
    def __init__(self, reference: Sequence[float]) -> None:
        self._reference = reference
        self.recent: deque[float] = deque(maxlen=MOST_OUTPUTS)
        self.last: Drift | None = None

    def close_window(self) -> Drift | None:
        """A window with too few outputs stays open."""
        if not self._reference or len(self.recent) < FEWEST_OUTPUTS:
            return None
        self.last = measure_drift(self._reference, list(self.recent))
        self.recent.clear()
        return self.last
