"""The LightningModule, its optimizers, and what spreads and speeds it up."""
