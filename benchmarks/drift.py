"""How many of 100 windows are flagged, for traffic like the dev set's and for other traffic.

python benchmarks/drift.py MODEL USUAL_FILE OTHER_FILE
"""

import argparse

import numpy as np
import torch

from bertforge.serve.drift import MIN_OUTPUTS, measure_drift
from bertforge.tasks.calibration import drift_value
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.models.opening import open_task_model
from bertforge.tasks.predictor import Predictor
from bertforge.tasks.settings import FileSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs=2)
    args = parser.parse_args()
    predictor, rng = Predictor(open_task_model(args.model, torch.device("cpu"))), np.random.default_rng(0)
    for name in args.files:
        outputs = [
            drift_value(one, predictor.model.spec)
            for one in predictor.predict(read_task(name, FileSettings(), labelled=False).examples)
        ]
        for size in (MIN_OUTPUTS, 1_000, 10_000):
            found = [measure_drift(predictor.model.spec.dev_outputs, rng.choice(outputs, size)) for _ in range(100)]
            distance = np.median([one.statistic for one in found])
            print(f"{name}, windows of {size:,}: {sum(one.flagged for one in found)} flagged; median D {distance:.2f}")


if __name__ == "__main__":
    main()
