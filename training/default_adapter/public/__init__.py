"""Public data in two parts, for development and for training. docs/development-sets.md credits it."""
