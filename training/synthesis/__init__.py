"""Makes checked training rows: by rule from a few examples, from the tools alone, or with a chat server."""

from needle.training.synthesis.runner import synth

__all__ = ["synth"]
