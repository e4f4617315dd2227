"""Calibration: maps the model's own probabilities to how often it was right on held-out rows."""

import math
from collections.abc import Mapping, Sequence

from needle.agent.decoding.response import Response

# For each type of response, the slope and intercept of a line in log-odds. A missing type is left as it is.
Calibration = Mapping[str, Sequence[float]]

_MARGIN = 1e-6


def log_odds(probability: float) -> float:
    probability = _inside(probability)
    return math.log(probability / (1 - probability))


def calibrated(response: Response, calibration: Calibration) -> Response:
    if response["type"] not in calibration or not response["success"]:
        return response
    slope, intercept = calibration[response["type"]]
    confidence = (1 + math.tanh((slope * log_odds(response["confidence"]) + intercept) / 2)) / 2
    return with_confidence(response, confidence)


def with_confidence(response: Response, confidence: float) -> Response:
    # Each call keeps its share of the log-probability, so their product is still the turn's confidence.
    surprisals = [-math.log(_inside(each)) for each in response.get("call_confidences", ())]
    shares = [confidence ** (surprisal / sum(surprisals)) for surprisal in surprisals]
    return response | {"confidence": confidence} | ({"call_confidences": shares} if shares else {})


def _inside(probability: float) -> float:
    return min(max(probability, _MARGIN), 1 - _MARGIN)
