"""The training loop, its backends, data loader, checkpoints and logs, and one task for each network."""
