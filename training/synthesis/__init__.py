"""New training rows: derived from a few examples, or written by a chat server, and checked."""
