"""Networks, losses, loaders, training and metrics."""
