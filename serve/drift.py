"""Detect drift with a Kolmogorov-Smirnov test of a model's recent outputs against its outputs on the dev set."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import ks_2samp

SIGNIFICANCE = 0.01
MIN_STATISTIC = 0.15  # with enough traffic, any difference is significant
MIN_OUTPUTS, MAX_OUTPUTS = 200, 10_000


class Drift(NamedTuple):
    flagged: bool
    statistic: float
    p_value: float
    outputs: int


def measure_drift(reference: Sequence[float], recent: Sequence[float]) -> Drift:
    result = ks_2samp(reference, recent, method="asymp")
    statistic, p_value = float(result.statistic), float(result.pvalue)
    return Drift(p_value < SIGNIFICANCE and statistic >= MIN_STATISTIC, statistic, p_value, len(recent))


class DriftMonitor:
    def __init__(self, reference: Sequence[float]) -> None:
        self._reference = reference
        self.recent: deque[float] = deque(maxlen=MAX_OUTPUTS)
        self.last: Drift | None = None

    def close_window(self) -> Drift | None:
        """Test the recent outputs and clear them. If there are too few, return None and keep collecting."""
        if not self._reference or len(self.recent) < MIN_OUTPUTS:
            return None
        self.last = measure_drift(self._reference, list(self.recent))
        self.recent.clear()
        return self.last
