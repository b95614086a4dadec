"""From an experiment to a Trainer and a folder: starting, resuming, evaluating, and rounds of distillation."""
