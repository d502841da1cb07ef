"""Parameters, stages, stores, workers and the command line."""
