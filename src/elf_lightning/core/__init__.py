"""What every family shares: batches, random streams, losses and the `Family` interface."""
