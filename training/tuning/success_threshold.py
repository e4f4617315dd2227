"""Notice an environment whose rewards do not fit the default rule that 1 or more is a success."""

from collections.abc import Collection

from needle.errors import TrainingError
from needle.training.environments.environment import Environment
from needle.training.environments.rewards import reaches, same_reward


def check_threshold(
    environment: Environment, outcomes: Collection[tuple[float, bool]], needs_successes: bool
) -> None:
    """`outcomes` are the rewards and successes of a run's first episodes.

    Exploration stops at a success, and self-imitation (`needs_successes`) learns nothing else. With the wrong
    threshold a run would therefore learn little, and report a share of successes that means nothing.
    """
    is_declared = hasattr(getattr(environment.factory, "func", environment.factory), "_success_reward")
    # An instance may set a threshold of its own, which shows only in its successes.
    if not outcomes or is_declared or any(success != reaches(reward, 1) for reward, success in outcomes):
        return
    least, most = min(outcomes)[0], max(outcomes)[0]
    successes = [reward for reward, success in outcomes if success]
    if not successes:
        is_unfit = (least < 0 and reaches(0, most)) or (needs_successes and not same_reward(least, most))
        verdict = "none of them"
    elif reaches(least, 1):
        is_unfit, verdict = not reaches(1, most), "all of them"
    else:  # a bonus on top of full marks is smaller than they are
        is_unfit, verdict = most >= 2 * min(successes), f"{min(successes):g} as well as {most:g}"
    if is_unfit:
        raise TrainingError(
            f"the rewards of {environment.name} ran from {least:g} to {most:g}, and by default 1 or more is "
            f"a success, so {verdict} counted as one. Set the class attribute _success_reward to the least "
            "reward of a solved task, even if that is 1"
        )
