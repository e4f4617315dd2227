"""The errors that Needle raises for bad input. Each message names the cause and fits on one line."""

from numbers import Integral


class NeedleError(Exception):
    """The base class of errors that are caused by Needle's input, and that the caller can correct."""


class ToolError(NeedleError, ValueError):
    """A tool cannot be declared, or a call's arguments do not fit it."""


class WeightsError(NeedleError, ValueError):
    """Weights cannot be found, are damaged, or use something that Needle does not implement."""


class ContextError(NeedleError, ValueError):
    """A prompt does not fit the model's context."""


class DataError(NeedleError, ValueError):
    """A data file, row or run folder cannot be used."""


class TrainingError(NeedleError, ValueError):
    """A recipe cannot be used, or a run has diverged."""


def checked_count(name: str, value: int, least: int, error: type[ValueError] = ValueError) -> int:
    if not isinstance(value, Integral) or value < least:
        raise error(f"{name} must be a whole number, {least} or more, got {value!r}")
    return int(value)
