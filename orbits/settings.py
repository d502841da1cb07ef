"""Settings."""

from radioloom.settings import Settings


class Scenario(Settings):
    pass


class SpectrumSettings(Settings):
    pass
