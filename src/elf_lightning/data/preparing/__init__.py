"""Records to cached rows of tokens."""
