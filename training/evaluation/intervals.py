"""Estimates with 95% confidence intervals.

Rows are treated as independent. The turns and arguments within one row are not.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from math import fsum, hypot, inf, sqrt
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from scipy.special import stdtrit

Estimate = dict[str, Any]  # The keys are value, low and high, which are None if undefined, and n.
# A row's hits and trials. A reward of 0.5 is a partial hit, and a mean over repeats need not be whole.
Counts = tuple[float, float]

BINS = 10
_Z = NormalDist().inv_cdf(0.975)
_FEWEST_ROWS_FOR_DELONG = 10
_SIGNS = np.array(list(product((-1.0, 1.0), repeat=BINS)))
_NOISE = np.random.default_rng(0).standard_normal((2000, BINS))


def undefined(n: int = 0) -> Estimate:
    return {"value": None, "low": None, "high": None, "n": n}


def _estimate(
    value: float, low: float, high: float, n: float, floor: float = 0.0, ceiling: float = 1.0
) -> Estimate:
    figures = {"value": value, "low": max(floor, low), "high": min(ceiling, high)}
    # Adding 0 turns -0.0 into 0.0.
    return {name: round(float(figure), 6) + 0.0 for name, figure in figures.items()} | {"n": round(n)}


def wilson(share: float, effective_n: float, n: float) -> Estimate:
    pull = _Z**2 / effective_n
    centre = (share + pull / 2) / (1 + pull)
    reach = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return _estimate(share, centre - reach, centre + reach, n)


def _scatter(rows: Iterable[Counts], share: float) -> float:
    return fsum((hits - share * trials) ** 2 for hits, trials in rows)


def proportion(rows: Iterable[Counts]) -> Estimate:
    """The share of hits, with Wilson's interval on the effective sample size: n, if a row is one trial."""
    if not (rows := [row for row in rows if row[1]]):
        return undefined()
    hits, n = map(fsum, zip(*rows, strict=True))
    share = hits / n
    size = n**2 / fsum(trials**2 for _, trials in rows)  # The effective size if a row's trials always agreed.
    if len(rows) > 1 and 0 < share < 1:
        variance = _scatter(rows, share) / n**2 * len(rows) / (len(rows) - 1)
        size = max(size, share * (1 - share) / variance) if variance else n
    return wilson(share, min(size, n), n)


def paired_gain(rows: Iterable[Counts]) -> Estimate:
    """Bonett and Price's interval over rows, for hits that are paired gains (+1) and losses (-1)."""
    if not (rows := [row for row in rows if row[1]]):
        return undefined()
    hits, n = map(fsum, zip(*rows, strict=True))
    padding = n / len(rows)  # The method adds one row of gains and one of losses.
    total = n + 2 * padding
    centre = hits / total
    reach = _Z * sqrt(_scatter(rows, centre) + 2 * padding**2 * (1 + centre**2)) / total
    return _estimate(hits / n, centre - reach, centre + reach, n, floor=-1.0)


def mean(rows: Sequence[Counts], is_count: bool = False) -> Estimate:
    """The mean of values with no upper bound, from each row's sum and count of them.

    The interval is Student's, on the variance between rows. A single row has none.
    """
    rows = [row for row in rows if row[1]]
    n = sum(count for _, count in rows)
    if not n:
        return undefined()
    value = sum(total / n for total, _ in rows)
    if len(rows) < 2:
        return undefined(round(n)) | {"value": round(value, 6)}
    error = hypot(*(total - value * count for total, count in rows)) / n * sqrt(len(rows) / (len(rows) - 1))
    reach = float(stdtrit(len(rows) - 1, 0.975)) * error
    return _estimate(value, value - reach, value + reach, n, 0.0 if is_count else -inf, inf)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The unweighted mean of independent proportions, with their intervals combined by MOVER."""
    mean = fmean(estimate["value"] for estimate in estimates)
    below = hypot(*(estimate["value"] - estimate["low"] for estimate in estimates)) / len(estimates)
    above = hypot(*(estimate["high"] - estimate["value"] for estimate in estimates)) / len(estimates)
    return _estimate(mean, mean - below, mean + above, sum(estimate["n"] for estimate in estimates))


def difference(a: Sequence[Counts], b: Sequence[Counts], is_share: bool = True) -> Estimate:
    """`b` minus `a`, from the total and the trials that each has on the same rows.

    A row's gain is its total in `b` minus that in `a`. Where the runs have different trials, such as the
    arguments that each wrote, the gain is the row's first-order effect on the difference (the delta method).
    """
    (total_a, trials_a), (total_b, trials_b) = np.array(a, float).T, np.array(b, float).T  # each [rows]
    if not trials_a.sum() or not trials_b.sum():
        return undefined()
    trials = (trials_a + trials_b) / 2
    gains = np.zeros(len(trials))
    for sign, total, own in (-1, total_a, trials_a), (1, total_b, trials_b):
        value = total.sum() / own.sum()
        gains += sign * (value * trials + (total - value * own) * trials.sum() / own.sum())
    rows = list(zip(gains.tolist(), trials.tolist(), strict=True))
    return paired_gain(rows) if is_share else mean(rows)


def auroc(confidence: np.ndarray, correct: np.ndarray, row: np.ndarray) -> Estimate:
    """The area under the ROC curve. All three arrays are [turns].

    The Wilson interval's effective size comes from DeLong's variance, summed within rows (Obuchowski).
    """
    right, wrong = confidence[correct], confidence[~correct]
    if not len(right) or not len(wrong):
        return undefined(len(confidence))
    wins, losses = _share_below(right, wrong), 1 - _share_below(wrong, right)
    area = float(wins.mean())
    influence = np.empty(len(confidence))
    influence[correct], influence[~correct] = (wins - area) / len(right), (losses - area) / len(wrong)
    variance = float(np.square(np.bincount(row, influence)).sum())
    # With few rows DeLong's variance is unreliable, so we use its upper bound, area * (1 - area) / size.
    size: float = min(len(np.unique(row[correct])), len(np.unique(row[~correct])))
    if size >= _FEWEST_ROWS_FOR_DELONG and variance > 1e-15:
        size = area * (1 - area) / variance
    return wilson(area, size, len(confidence))


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    ranked = np.sort(others)
    return (ranked.searchsorted(values, "left") + ranked.searchsorted(values, "right")) / (2 * len(others))


def confidence_bin(confidence: Any) -> Any:
    return np.minimum(np.multiply(confidence, BINS).astype(int), BINS - 1)


def calibration_error(confidence: np.ndarray, correct: np.ndarray, row: np.ndarray) -> Estimate:
    """The expected calibration error over equal bins.

    Noise inflates a sum of absolute gaps, so a bootstrap interval would miss a calibrated model's zero.
    The lower end subtracts the most that noise could add. The upper end adds the error of the signed sum of
    gaps that has the largest variance. All three arrays are [turns].
    """
    n = len(confidence)
    if not n:
        return undefined()
    gaps = np.zeros((row.max() + 1, BINS))
    np.add.at(gaps, (row, confidence_bin(confidence)), correct - confidence)
    error = np.abs(gaps.sum(0)).sum() / n
    spread = gaps.T @ gaps
    scales, axes = np.linalg.eigh(spread)
    root = (axes * np.sqrt(scales.clip(0))) @ axes.T
    inflation = np.quantile(np.abs(_NOISE @ root).sum(1), 0.975)
    # Adding two confident mistakes keeps the interval wide when a few rows happen to be right.
    widest = ((_SIGNS @ spread) * _SIGNS).sum(1).max() + 2 * (n / len(gaps)) ** 2
    return _estimate(error, error - inflation / n, error + _Z * sqrt(widest) / n, n)
