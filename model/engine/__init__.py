"""Fast decoding: batching, caches, drafts and everything that depends on the processor."""
