"""Settings."""

from radioloom.settings import Settings


class RunSettings(Settings):
    pass
