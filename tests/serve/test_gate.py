"""The rule by which an update is released."""

from types import SimpleNamespace

import pytest

from bertforge.serve.feedback.gate import judge
from bertforge.serve.store import Release, Store
from bertforge.tasks.examples import Example
from bertforge.tasks.models.spec import Spec
from bertforge.tasks.scores import score

DEV = [Example(f"dev {n}", label="right") for n in range(200)]
CORRECTIONS = [Example(f"corrected {n}", label="right", location=f"r{n}") for n in range(4)]


def model(dev_errors, unlearnt=0, new_labels=()):
    """A predictor that is wrong on the first rows of each set."""
    wrong = {one.text for one in DEV[:dev_errors] + CORRECTIONS[:unlearnt]}

    def predict(examples):
        return [{"label": "wrong" if one.text in wrong else "right", "confidence": 1.0} for one in examples]

    def scored(examples):
        return score("classification", examples, predict(examples))

    spec = Spec(kind="classification", labels=["right", "wrong", *new_labels], window=16, overlap=0)
    return SimpleNamespace(score=scored, model=SimpleNamespace(spec=spec, version=lambda: f"v{dev_errors}"))


@pytest.fixture
def update(tmp_path):
    store = Store(tmp_path, create=True)

    def run(served_errors, new):
        store.release(Release("task", str(tmp_path / "gone"), None, f"v{served_errors}"))
        return judge(store, "task", model(served_errors, unlearnt=4), new, CORRECTIONS, DEV)

    return run


def test_small_losses_pass_but_cannot_add_up(update):
    assert update(10, model(11))[0] and update(11, model(12))[0]
    passes, verdict = update(12, model(13))
    assert not passes and "The best release so far has 0.9500, so it must be at least 0.9400" in verdict


def test_a_model_that_was_put_below_the_best_may_be_updated_without_loss(update):
    assert update(10, model(10))[0] and update(50, model(50))[0] and not update(50, model(51))[0]


def test_the_corrections_must_have_been_learnt(update):
    assert update(10, model(5, unlearnt=2))[0]
    passes, verdict = update(10, model(5, unlearnt=3))
    assert not passes and "25% are gone" in verdict and "r0, r1, r2." in verdict


def test_only_an_update_that_adds_a_class_may_lose_one_and_a_half_points(update):
    assert update(10, model(13, new_labels=["new"]))[0]
    assert not update(10, model(13))[0] and not update(10, model(14, new_labels=["new"]))[0]
