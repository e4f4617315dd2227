"""A model's files: configs, checkpoints, adapters and the Hub."""
