"""The packaged writer and judge, end to end."""

from typing import Annotated

import pytest

from needle import Field, Needle
from needle.model.hub import SECOND_TUNED

pytestmark = pytest.mark.weights


def test_it_declines_with_the_true_reason_and_still_calls_for_the_twin():
    def set_temperature(degrees: Annotated[int, Field(le=30)]):
        """Set the thermostat."""

    queries = [
        "order a pizza",
        "don't set the temperature to 21",
        "change the temperature",
        "set the temperature to 40",
    ]
    agent = Needle([set_temperature], weights=SECOND_TUNED)
    *declined, twin = agent.complete_batch([*queries, "set the temperature to 21"])
    reasons = [response.get("decline", {}).get("reason") for response in declined]
    assert reasons == ["no_tool", "negated", "missing_value", "out_of_range"]
    assert twin["function_calls"] == [{"name": "set_temperature", "arguments": {"degrees": 21}}]
    assert twin["confidence"] > 0.8
