"""New training rows: derived from a few examples, or written by a chat server, and checked."""

from needle.training.synthesis.runner import synth

__all__ = ["synth"]
