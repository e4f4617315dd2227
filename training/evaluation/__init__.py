"""Batch evaluation, which shows how well a model uses tools, where it fails and whether a change helped.

`rows` and `tasks` each turn their data into a `Plan`. `Job.run` plays a plan and stores its records.
`scores` counts each record towards the metrics, and both `summary` and `comparison` work from those counts.
"""

from needle.training.evaluation.comparison import Comparison, compare
from needle.training.evaluation.merging import merge
from needle.training.evaluation.result import Evaluation, load_evaluation
from needle.training.evaluation.runner import evaluate

__all__ = ["Comparison", "Evaluation", "compare", "evaluate", "load_evaluation", "merge"]
