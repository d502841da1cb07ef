"""The `radioloom` command. Commands import their stage when called, so that `--help` stays quick."""
