"""Settings."""

from radioloom.settings import Settings


class City(Settings):
    pass


class SceneSettings(Settings):
    pass


class TileSplitSettings(Settings):
    pass


class TransmitterSettings(Settings):
    pass
