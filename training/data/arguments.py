"""Undo what Arrow or pandas did to a call's arguments, or refuse them where the original is lost."""

from typing import Any

from needle.agent.chat.arguments import EXACT_INTEGERS, ArgumentTidier, declared_types
from needle.errors import DataError
from needle.training.data.arrow_nulls import Schema
from needle.training.data.timestamps import STORE_AS_TEXT, Timestamp, refuse_saved_date


class StoredArgumentTidier(ArgumentTidier):
    """`context` is the text of the conversation before the call."""

    def __init__(self, parameters: Schema, verbatim: bool, context: str) -> None:
        super().__init__(parameters, verbatim)
        self._context = context

    def _tidy_scalar(self, value: Any, schema: Schema) -> Any:
        if isinstance(value, Timestamp):
            return value.original(self._context, needs_time=schema.get("format") == "date-time")
        types = declared_types(schema)
        is_stray_number = isinstance(value, int | float) and not {"integer", "number"}.intersection(types)
        if not self._verbatim and (isinstance(value, str) or is_stray_number):
            refuse_saved_date(value, self._context)
        # Arrow and pandas turn integers into floats in a column that also holds floats or gaps.
        is_inexact = isinstance(value, float) and abs(value) >= EXACT_INTEGERS
        if is_inexact and ("integer" in types or (not self._verbatim and _looks_like_int64(value))):
            raise DataError(f"{value!r} is a float too large to hold an exact integer; {STORE_AS_TEXT}")
        return super()._tidy_scalar(value, schema)


def _looks_like_int64(number: float) -> bool:
    """Whether a float has all the digits of a long id, unlike a quantity such as 1.5e18."""
    return abs(number) <= 2**64 and float(f"{number:.9g}") != number
