# An overlay: weights, optimizer state and EMA sharded over --trainer.devices.
trainer: {strategy: fsdp}
