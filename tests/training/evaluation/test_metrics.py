"""The user's own metrics."""

import numpy as np
import pytest
from eval_support import call
from scripted_backend import response

from needle.errors import DataError
from needle.training.evaluation.metrics import estimate, load_metrics, measure

TURN = {"query": "2", "expected": [], "response": response(call("add")), "correct": False, "failure": "x"}
RECORD = {"id": "7", "category": None, "turns": [TURN, TURN]}


def calls(row, response):
    return len(response["function_calls"])


def test_metrics_are_named_by_their_function_their_source_or_their_key(tmp_path):
    (tmp_path / "mine.py").write_text("short = lambda row, response: row['turn'] < row['limit']")
    metrics = load_metrics([calls, f"{tmp_path}/mine.py:short"]) | load_metrics({"never": lambda *_: None})
    values = measure(metrics, {"limit": 2}, RECORD)
    assert values == {"calls": [1, 1], "short": [1, 0], "never": [None, None]}
    assert estimate([values["short"], values["never"]])["value"] == 0.5
    assert estimate([[3.0], [5.0]])["high"] > 5


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ("mine.py", 'a metric is a function, "file.py:name"'),
        ([3], "got 3"),
        ("absent.py:f", "absent.py: No such file"),
        ("json:absent", "json has no function 'absent'"),
        (lambda *_: 1, "cannot be called '<lambda>'"),
        ([calls, calls], "the name of another metric"),
        ({"exact_match": calls}, "one of Needle's own"),
        ({"m": lambda row, _: row["absent"]}, "the metric 'm' failed on row '7': KeyError: 'absent'"),
        ({"m": lambda *_: "yes"}, "the metric 'm' gave 'yes' on row '7'"),
        ({"m": lambda *_: np.nan}, "gave nan"),
        ({"m": lambda *_: np.ones(2)}, "gave array"),
    ],
)
def test_a_bad_metric_is_named_with_the_cause(sources, message):
    with pytest.raises(DataError, match=message):
        measure(load_metrics(sources), {}, RECORD)
