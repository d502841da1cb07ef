"""A task turns stores into samples: a network's inputs, the cells that are known, and the target."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from radioloom.arrays import BoolArray, FloatArray
from radioloom.errors import InputError
from radioloom.models.settings import Data, Inputs
from radioloom.settings import Settings

_CACHE_BYTES = 3 << 29


class Scale(Settings):
    """The values that become 0 and 1."""

    low: float
    high: float

    @property
    def span(self) -> float:
        return (self.high - self.low) or 1.0

    def apply(self, values: FloatArray) -> FloatArray:
        return (values - self.low) / self.span

    def invert(self, values: FloatArray) -> FloatArray:
        return values * self.span + self.low


Scales = Mapping[str, Scale]


class TaskSettings(Settings):
    """Runs record these, so a name keeps its meaning for good: other inputs need a new name."""

    data: Data
    inputs: Inputs
    target: str


class Key(NamedTuple):
    store: str
    label: str
    """The scene's name or the frame's time. Splits list these."""
    position: tuple[int, ...]
    """Along the target's leading dimensions."""


class Sample(NamedTuple):
    """Arrays of shape (channel, row, column)."""

    inputs: FloatArray
    known: BoolArray
    """The cells whose values a user has without any model: buildings, or measurements."""
    measured: FloatArray
    """Their normalised values, and zero elsewhere."""
    target: FloatArray


class View(NamedTuple):
    """How to draw a task's maps."""

    extent: tuple[float, float, float, float]
    x_label: str
    y_label: str
    quantity: str
    rows_ascend: bool


def labels_of(store: xr.Dataset) -> list[str]:
    """What splits call a store's scenes or frames, in its order."""
    if "scene" in store.dims:
        return [str(name) for name in store["scene"].values]
    return [f"{time}Z" for time in np.datetime_as_string(store["time"].values, unit="ms")]


def edges_of(centres: xr.DataArray) -> tuple[float, float]:
    """The outer edges of a row of equal cells."""
    low, high = float(centres.min()), float(centres.max())
    half = (high - low) / (centres.size - 1) / 2
    return low - half, high + half


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, str):
        return bool(one == other)
    return np.shape(one) == np.shape(other) and np.allclose(one, other, atol=1e-4)


class Task(ABC):
    wraps: ClassVar[bool]
    """Whether the last column is the first one's neighbour."""
    bounded: ClassVar[bool]
    """Whether targets are clipped to [0, 1]."""
    table_names: ClassVar[tuple[str, ...]]
    """The small variables that samples are built from."""

    def __init__(self, settings: TaskSettings, stores: Mapping[str, xr.Dataset]) -> None:
        self.settings, self.stores = settings, dict(stores)
        for name, store in stores.items():
            if missing := [key for key in (settings.target, *self.table_names) if key not in store]:
                raise InputError(f"The store {name} has no {', '.join(missing)}.")
        self.tables = {
            name: {key: store[key].values for key in self.table_names} for name, store in stores.items()
        }
        self._cache: dict[Key, FloatArray] = {}
        first = next(iter(stores))
        self.layout = self._layout_of(stores[first])
        self.require_layout(self.layout, f"the store {first}")

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": {}}

    def require_layout(self, layout: Mapping[str, Any], owner: str) -> None:
        """Refuse stores whose maps mean something other than `owner`'s."""
        for name, store in self.stores.items():
            own = self._layout_of(store)
            for key, wanted in layout.items():
                if not _same(own[key], wanted):
                    short = np.size(wanted) <= 2
                    values = f" is {own[key]}, not {wanted}" if short else " differs"
                    raise InputError(f"The store {name} does not fit {owner}: its {key}{values}.")

    def keys(self, labels: Mapping[str, Collection[str]]) -> list[Key]:
        """The samples of these scenes or frames of each store."""
        keys = []
        for name, store in self.stores.items():
            wanted = set(labels.get(name, ()))
            for index, label in enumerate(labels_of(store)):
                if label in wanted:
                    keys += [Key(name, label, position) for position in self._positions(name, index)]
        return keys

    def read_db(self, key: Key) -> FloatArray:
        """A stored target, as (channel, row, column). The first 1.5 GiB stay in memory."""
        if key in self._cache:
            return self._cache[key]
        stored = self.stores[key.store].variables[self.settings.target][key.position].values
        values: FloatArray = stored.astype(np.float32).reshape(-1, *stored.shape[-2:])
        if len(self._cache) * values.nbytes < _CACHE_BYTES:
            self._cache[key] = values
        return values

    @abstractmethod
    def _layout_of(self, store: xr.Dataset) -> dict[str, Any]:
        """The values that stores must share for one model to serve them."""

    @abstractmethod
    def _positions(self, store: str, index: int) -> list[tuple[int, ...]]:
        """The samples of one scene or frame."""

    @abstractmethod
    def fit_scales(self, keys: Sequence[Key]) -> dict[str, Scale]:
        """The normalisation of "target" and of any inputs, from these samples alone."""

    @abstractmethod
    def truth(self, key: Key, scales: Scales) -> tuple[FloatArray, BoolArray]:
        """The whole normalised target, and the cells of it that have a value."""

    @abstractmethod
    def sample(
        self, key: Key, scales: Scales, rng: np.random.Generator | None = None, crop_cells: int | None = None
    ) -> Sample:
        """The whole sample as stored or, given `rng`, a random variant of it to train on."""

    @abstractmethod
    def cell_weights(self, key: Key, sample: Sample) -> FloatArray:
        """How much each cell of a whole sample counts in errors in dB."""

    @abstractmethod
    def coverage(self, keys: Sequence[Key]) -> list[dict[str, Any]]:
        """The ground or hours that these samples cover, whatever their stores and scenes are called."""

    @abstractmethod
    def within(self, keys: Sequence[Key], coverage: Sequence[Mapping[str, Any]]) -> list[Key]:
        """Those of the samples that overlap an earlier `coverage`."""

    @abstractmethod
    def view(self) -> View: ...

    def mean_map(self, keys: Sequence[Key], scales: Scales) -> FloatArray:
        """Each cell's mean over the samples in which it has a value, or else the mean of all cells."""
        first, valid = self.truth(keys[0], scales)
        total, count = np.zeros(first.shape), np.zeros(valid.shape)
        for key in keys:
            target, valid = self.truth(key, scales)
            total += target
            count += valid
        overall = total.sum(axis=(1, 2), keepdims=True) / count.sum()
        mean: FloatArray = np.where(count > 0, total / np.maximum(count, 1), overall).astype(np.float32)
        return mean
