# An overlay: a whole copy of the model on each of --trainer.devices.
trainer: {strategy: ddp}
