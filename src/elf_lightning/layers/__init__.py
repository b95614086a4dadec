"""What networks are made of: blocks, linear layers and the unembedding, and how they are compiled."""
