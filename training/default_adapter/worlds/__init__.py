"""Plays the tasks of generated worlds that an earlier release wrote. See docs/development-sets.md."""

from needle.training.default_adapter.worlds.world import World

__all__ = ["World"]
