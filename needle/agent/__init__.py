"""The agent layer: tools, the chat format, the grammar and the loop."""
