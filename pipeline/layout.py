"""Where a workspace keeps its stores."""

from pathlib import Path

from radioloom.models.settings import Data
from radioloom.pipeline.params import Params


def stores_of(params: Params, kind: Data) -> dict[str, Path]:
    """The store of each city or scenario, by name.

    The names come from the parameters, since a removed city's store stays on disk.
    """
    names = params.cities if kind == "beam_maps" else params.scenarios
    return {name: Path("data", kind, f"{name}.zarr") for name in names}
