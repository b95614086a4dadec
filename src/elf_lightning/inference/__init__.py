"""Prompts and sources to rows, and the `Pipeline` that turns them into text without a Trainer."""
