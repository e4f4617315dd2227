"""Models behind an OpenAI-compatible endpoint: a client, which synthesis also uses, and a backend."""
