"""Tools for the command line: needle run "Add 3 and 5, then double it" --tools examples/tools.py"""


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"Sunny in {city}"


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def multiply(x: float, y: float) -> float:
    """Multiply two numbers."""
    return x * y
