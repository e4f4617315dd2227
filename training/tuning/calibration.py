"""Fit a calibration of a model's confidence to the turns that it got right and wrong."""

import numpy as np
from scipy.optimize import minimize

from needle.agent.decoding.confidence import Calibration, log_odds
from needle.agent.decoding.response import Response

_PRIOR = np.array([4.0, 1.0])  # pulls the slope to 1 and the intercept to 0, which matters with few rows
_MIN_SLOPE = 0.2  # keeps the order of confidences, so a value that the grammar forced stays uncertain


def fit_calibration(verdicts: list[tuple[Response, bool]]) -> Calibration:
    """From pairs of a response and its correctness."""
    calibration = {}
    for kind in "call", "respond":
        if pairs := [(r["confidence"], right) for r, right in verdicts if r["success"] and r["type"] == kind]:
            calibration[kind] = fit_platt_scaling(pairs)
    return calibration


def fit_platt_scaling(verdicts: list[tuple[float, bool]]) -> list[float]:
    """The slope and intercept on log-odds that best fit pairs of a confidence and its correctness."""
    odds = np.array([log_odds(confidence) for confidence, _ in verdicts])
    signs = np.array([1 if correct else -1 for _, correct in verdicts])

    def cost(line: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (line[0] * odds + line[1])).sum() + _PRIOR @ (line - [1, 0]) ** 2 / 2

    return minimize(cost, [1.0, 0.0], bounds=[(_MIN_SLOPE, None), (None, None)]).x.round(4).tolist()
