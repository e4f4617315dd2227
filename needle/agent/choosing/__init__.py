"""The judge: a linear head that reads the model's hidden states after it has written a call."""
