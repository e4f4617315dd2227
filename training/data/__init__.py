"""Tool-calling data: the one reader that evaluation and training share."""

from needle.training.data.reader import Example, read_examples

__all__ = ["Example", "read_examples"]
