"""A tool's description and its parameters' texts, from a Google, NumPy, Sphinx or Epydoc docstring."""

import re

import docstring_parser

# "Returns: the sum" on one line is common, but is no section to docstring_parser.
_INLINE_SECTION = re.compile(r"^(Returns?|Yields?|Raises):", re.MULTILINE)


def parse_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The prose before the first section, and each parameter's text, with wrapped lines joined."""
    # The newline keeps the indentation under an "Args:" that opens the docstring.
    parsed = docstring_parser.parse(f"\n{docstring or ''}")
    prose = _INLINE_SECTION.split(parsed.description or "")[0]
    texts = {
        name.strip(" *\\"): _unwrapped(parameter.description)
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    return _unwrapped(prose), texts


def _unwrapped(text: str) -> str:
    return " ".join(text.split())
