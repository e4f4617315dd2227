"""Write a model in the formats that other tools run."""
