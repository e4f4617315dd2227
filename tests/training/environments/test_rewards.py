import numpy as np
from environment_support import Locker, play

from needle.training.environments.rewards import reaches, same_reward


def test_rounding_does_not_tell_rewards_apart():
    assert same_reward(0.6, 0.6000000000000001) and same_reward(0.1 + 0.2 - 0.3, 0)
    assert reaches(float(np.float32(0.7)), 0.7) and reaches(2, 1)
    assert not any(same_reward(a, b) for a, b in [(1e-9, 2e-9), (10**9, 10**9 + 1), (0.99999, 1)])


def test_full_marks_in_parts_are_a_success():
    assert play(type("Parts", (Locker,), {"get_reward": lambda self: 0.7 + 0.2 + 0.1})).success
    assert not play(type("Almost", (Locker,), {"get_reward": lambda self: 0.9999})).success
