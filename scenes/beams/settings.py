"""Settings."""
from radioloom.settings import Settings
class BeamMapSettings(Settings):
    frequency_hz: float = 3.5e9
    rx_height_m: float = 1.5
class VerifySettings(Settings):
    pass
