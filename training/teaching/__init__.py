"""`teach` goes from tools alone to a tuned, measured model. It plans rows, tunes on them, and scores."""

from needle.training.teaching.api import teach
from needle.training.teaching.result import Teaching

__all__ = ["Teaching", "teach"]
