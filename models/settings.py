"""What to train and how. docs/training.md describes each key."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from radioloom.settings import Settings

Data = Literal["beam_maps", "spectrum"]
ModelName = Literal["transunet", "srflow", "unet"]
Size = Literal["small", "paper"]
Inputs = Literal["geometry", "paper"]

# The data that each model can learn from. The first is its default.
_DATA: dict[str, tuple[Data, ...]] = {
    "transunet": ("beam_maps",),
    "srflow": ("spectrum",),
    "unet": ("beam_maps", "spectrum"),
}

_PAPER = {"crop_cells": None, "optimizer": "adamw", "learning_rate": 1e-4, "warmup_share": 0, "threads": None}
_PLAIN_LOSS = {"laplacian_weight": 0, "edge_weight": 0}
_RECIPES: dict[tuple[Data, Size], dict[str, Any]] = {
    ("beam_maps", "small"): {
        "steps": 2400,
        "batch_size": 4,
        "crop_cells": 128,
        "whole_every": 3,
        "learning_rate": 0.008,
    },
    ("beam_maps", "paper"): dict(_PAPER, epochs=100, batch_size=16, schedule="step", weight_decay=0),
    ("spectrum", "small"): dict(
        _PLAIN_LOSS, steps=1200, batch_size=8, crop_cells=64, learning_rate=0.015, weight_decay=0.1
    ),
    ("spectrum", "paper"): dict(_PAPER | _PLAIN_LOSS, epochs=200, batch_size=4, sampling_steps=50),
}


class RunSettings(Settings):
    """One model and its training. Keys that are left out follow the recipe for the data and size."""

    model: ModelName
    data: Data
    size: Size = "small"
    inputs: Inputs = "geometry"
    spectrum_target: Literal["power_dbw", "fused_power_dbw"] = "power_dbw"

    steps: int | None = Field(None, ge=1)
    epochs: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    """Train for this long instead of for `steps` or `epochs`."""
    batch_size: int = Field(ge=1, le=4096)
    crop_cells: int | None = Field(ge=16)
    whole_every: int | None = Field(None, ge=2)
    """With crops: every so many steps, take whole maps of about the same total area instead."""

    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(gt=0, le=1)
    schedule: Literal["cosine", "step"] = "cosine"
    warmup_share: float = Field(0.05, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    laplacian_weight: float = Field(0.02, ge=0)
    edge_weight: float = Field(0.01, ge=0)
    sampling_steps: int = Field(2, ge=1)
    threads: int | None = Field(1, ge=1, le=1024)
    """The small networks gain little from a second, and lose much when other work holds its core."""
    loader_workers: int = Field(0, ge=0, le=64)

    @model_validator(mode="wrap")
    @classmethod
    def _follow_recipe(cls, given: Any, validate: Any) -> Any:
        if not isinstance(given, dict):
            return validate(given)
        # An unknown model or size gets some recipe too, so that it is the only fault reported.
        data = given.get("data", _DATA.get(str(given.get("model")), ("beam_maps",))[0])
        size: Size = "paper" if given.get("size") == "paper" else "small"
        recipe = _RECIPES["spectrum" if data == "spectrum" else "beam_maps", size]
        if given.get("steps") is not None or given.get("epochs") is not None:
            recipe = recipe | {"steps": None, "epochs": None}
        return validate(recipe | {"data": data} | given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data not in _DATA[self.model]:
            raise ValueError(f"{self.model} learns from {' or '.join(_DATA[self.model])}, not {self.data}")
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("give steps, epochs or minutes")
        return self
