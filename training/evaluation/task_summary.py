"""Computes the metrics of episodes. The samples of one task are alike, so intervals are clustered by task."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import comb, fsum
from typing import Any

from needle.training.evaluation import intervals
from needle.training.evaluation.conduct import CONDUCT, conduct_counts, with_findings
from needle.training.evaluation.intervals import Estimate, Ratio

_EVERY_K_UP_TO = 8


@dataclass
class TaskScores:
    """The counted episodes of one task."""

    category: str | None
    rewards: list[float] = field(default_factory=list)
    unrewarded: int = 0  # the episodes that count as failures, and are not yet among `rewards`
    successes: int = 0
    calls: int = 0
    tool_errors: int = 0
    conduct: dict[str, Ratio] = field(default_factory=dict)  # the metrics that are known for some episode
    has_unanswered_question: bool = False

    @property
    def episodes(self) -> int:
        return len(self.rewards)

    def add(self, record: dict[str, Any]) -> None:
        if record["reward"] is None:
            self.unrewarded += 1
        else:
            self.rewards.append(record["reward"])
        self.successes += record["success"]
        self.calls += len(calls_in(record))
        self.tool_errors += tool_errors_in(record)
        record = with_findings(record)
        for name, counts in conduct_counts(record).items():
            self.conduct.setdefault(name, Ratio()).add(*counts)
        self.has_unanswered_question |= any(each["confirmed"] is None for each in record["questions"])


def fill_in_rewards(tasks: Sequence[TaskScores]) -> None:
    """An episode that failed without a reward gets 0, or the lowest reward if that is less."""
    worst = min([0.0, *(reward for task in tasks for reward in task.rewards)])
    for task in tasks:
        task.rewards, task.unrewarded = task.rewards + [worst] * task.unrewarded, 0


def calls_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [event for event in record["timeline"] if event["event"] == "call"]


def tool_errors_in(record: dict[str, Any]) -> int:
    return sum(call["outcome"] != "ok" for call in calls_in(record))


def summarise_tasks(records: Iterable[dict[str, Any]], samples: int) -> dict[str, Any]:
    by_id: dict[str, TaskScores] = {}
    stop_reasons: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    for record in records:
        by_id.setdefault(record["id"], TaskScores(record["category"])).add(record)
        stop_reasons.update(record["stop_reasons"])
        calls.update(call["name"] for call in calls_in(record))
        errors.update(call["name"] for call in calls_in(record) if call["outcome"] != "ok")
    tasks = [by_id[name] for name in sorted(by_id)]  # so that rounding does not depend on the records' order
    fill_in_rewards(tasks)
    categories: dict[str, list[TaskScores]] = defaultdict(list)
    for task in tasks:
        if task.category is not None:
            categories[task.category].append(task)
    bounded, known = are_shares(tasks), known_conduct(tasks)

    def figures(group: Sequence[TaskScores]) -> dict[str, Estimate]:
        return _figures(group, samples, bounded) | {name: conduct_share(group, name) for name in known}

    return {
        "tasks": len(tasks),
        "episodes": sum(task.episodes for task in tasks),
        "samples": samples,
        "overall": figures(tasks),
        "categories": {name: figures(categories[name]) for name in sorted(categories)},
        "stop_reasons": dict(sorted(stop_reasons.items())),
        "tools": {name: {"calls": calls[name], "errors": errors[name]} for name in sorted(calls)},
    }


def are_shares(tasks: Iterable[TaskScores]) -> bool:
    """Whether every reward is from 0 to 1. Their mean then has an interval even if they are all equal."""
    return all(0 <= reward <= 1 for task in tasks for reward in task.rewards)


def known_conduct(tasks: Sequence[TaskScores]) -> list[str]:
    known = {name for task in tasks for name in task.conduct}
    if any(task.has_unanswered_question for task in tasks):  # it may have been about a right write
        known.discard("right_writes_questioned")
    return [name for name in CONDUCT if name in known]


def conduct_share(tasks: Iterable[TaskScores], name: str) -> Estimate:
    return proportion((t.conduct[name].hits, t.conduct[name].trials) for t in tasks if name in t.conduct)


def proportion(counts: Iterable[tuple[float, int]]) -> Estimate:
    """The share of hits, from each task's hits and trials."""
    ratio = Ratio()
    for hits, trials in counts:
        ratio.add(hits, trials)
    return ratio.proportion()


def pass_at(k: int, successes: int, episodes: int) -> float:
    """The chance that at least one of k episodes, drawn from these without replacement, is a success."""
    return 1 - comb(episodes - successes, k) / comb(episodes, k)


def pass_all(k: int, successes: int, episodes: int) -> float:
    """pass^k, the chance that all k of them are."""
    return comb(successes, k) / comb(episodes, k)


def _figures(tasks: Sequence[TaskScores], samples: int, bounded: bool) -> dict[str, Estimate]:
    rewards = [(fsum(task.rewards), task.episodes) for task in tasks]
    figures = {
        "mean_reward": proportion(rewards) if bounded else intervals.mean(rewards),
        "success": proportion((task.successes, task.episodes) for task in tasks),
    }
    powers_of_two = (2**power for power in range(samples.bit_length()))
    ks = sorted({*range(1, min(samples, _EVERY_K_UP_TO)), *powers_of_two, samples})
    for prefix, chance in ("pass@", pass_at), ("pass^", pass_all):
        for k in ks:
            enough = (task for task in tasks if task.episodes >= k)
            figures[f"{prefix}{k}"] = proportion((chance(k, t.successes, t.episodes), 1) for t in enough)
    return figures | {
        "steps": intervals.mean([(task.calls, task.episodes) for task in tasks], floor=0.0),
        "tool_errors": intervals.mean([(task.tool_errors, task.episodes) for task in tasks], floor=0.0),
        "tool_error_rate": proportion((task.tool_errors, task.calls) for task in tasks),
    }
