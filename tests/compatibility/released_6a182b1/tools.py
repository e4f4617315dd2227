def lamp(on: bool):
    """Switch the lamp."""
    return "lit" if on else "dark"
