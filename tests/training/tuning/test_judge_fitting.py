"""The fit of the judge's heads, on features that were made with a known rule."""

import numpy as np
import pytest

from needle.agent.choosing.declines import Decline
from needle.agent.choosing.evidence import Ground
from needle.agent.choosing.judge import Judge
from needle.training.tuning.judge_fitting import Observation, blank_heads, fit_heads

DECLINES = [
    Decline("no_tool"),
    Decline("negated", "t"),
    Decline("missing_value", "t", "a"),
    Decline("missing_value", "t", "b"),
    Decline("out_of_range", "t", "a"),
]


def observations(rng, count, names_parameter=True):
    """The true ground, if there is one, has its first 20 features raised."""
    for _ in range(count):
        true, features = rng.integers(-3, len(DECLINES)), rng.normal(size=(len(DECLINES), 60))
        features[:, :20] += 2 * (np.arange(len(DECLINES)) == true)[:, None]
        right = [] if true < 0 else [2, 3] if true in (2, 3) and not names_parameter else [true]
        yield Observation(list(map(Ground, DECLINES, features.astype(np.float32))), right)


@pytest.mark.parametrize("names_parameter", [True, False])
def test_it_finds_the_true_ground_even_if_the_labels_name_no_parameter(names_parameter):
    rng = np.random.default_rng(0)
    training = list(observations(rng, 400, names_parameter))
    judge = Judge((0,), fit_heads(training, blank_heads(training), precision=10))
    for each in observations(rng, 100):
        assert judge.verdict(each.grounds).decline == (DECLINES[each.right[0]] if each.right else None)


def test_refitting_on_rows_without_declines_does_not_unlearn_declining():
    rng = np.random.default_rng(1)
    training = list(observations(rng, 400))
    heads = fit_heads(training, blank_heads(training), precision=10)
    judge = Judge((0,), fit_heads([each for each in observations(rng, 160) if not each.right], heads))
    for each in observations(rng, 100):
        assert judge.verdict(each.grounds).decline == (DECLINES[each.right[0]] if each.right else None)
    assert fit_heads([], heads) == heads
