"""Random numbers that depend on what they are for, never on worker or order."""

import hashlib

import numpy as np


def derive_seed(seed: int, *identity: str | int) -> int:
    """A 64-bit seed for one unit of work, such as `(seed, "transmitters", scene_name)`."""
    text = "\0".join(str(part) for part in (seed, *identity))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def rng_for(seed: int, *identity: str | int) -> np.random.Generator:
    """The generator that belongs to one unit of work."""
    return np.random.default_rng(derive_seed(seed, *identity))
