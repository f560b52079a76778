"""Text in, training data out."""
