"""The EMA, checkpoints, safe stopping, throughput, progress and periodic generation."""
