"""The smallest Walker constellation that covers a set of emitters."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc

from radioloom.arrays import FloatArray, IntArray
from radioloom.errors import InputError, RadioloomError
from radioloom.orbits.coverage import Coverage, fewest_in_view
from radioloom.orbits.fleet import Fleet
from radioloom.orbits.settings import Design, Walker
from radioloom.seeds import rng_for

_FIRST_SAMPLES = 20
_PATIENCE = 20
_MAX_ROUNDS = 60
_PREDICTIONS_A_ROUND = 3000


@dataclass(frozen=True)
class Winner:
    walker: Walker
    fewest_in_view: int
    surrogate_satellites: int | None
    """The best size that the surrogate search had found before screening."""
    simulations: int
    """Full simulations, the confirming one included."""
    screening_simulations: float
    """The screening's checks, counted in full simulations."""
    exhaustive_simulations: int
    """The fewest that would prove this size by trying candidates in order: all smaller ones, and one."""


class _Search:
    """Candidates are rows of (satellites, planes, phasing, index of the inclination)."""

    def __init__(self, coverage: Coverage, design: Design, rng: np.random.Generator) -> None:
        self._coverage, self._design, self._rng = coverage, design, rng
        self.layouts = np.array(
            [
                (size, planes, phasing)
                for size in range(design.in_view, design.max_satellites + 1)
                for planes in range(1, design.max_planes + 1)
                if size % planes == 0
                for phasing in range(planes)
            ]
        ).reshape(-1, 3)
        self._inclinations_deg = np.array(design.inclinations_deg, float)
        self.shortfalls: dict[tuple[int, ...], float] = {}
        self.best: IntArray | None = None
        self.screening_checks = 0

    def smaller_layouts(self) -> IntArray:
        return self.layouts if self.best is None else self.layouts[self.layouts[:, 0] < self.best[0]]

    def _budget(self, most: int) -> int:
        """Simulations to spend on a step: fewer where few candidates are left."""
        return int(np.clip(len(self.smaller_layouts()) * self._inclinations_deg.size // 150, 2, most))

    def _simulate(self, candidate: IntArray) -> bool:
        key = tuple(candidate.tolist())
        if key not in self.shortfalls:
            self.shortfalls[key] = self._coverage.shortfall(candidate)
        if covers := self.shortfalls[key] == 0:
            self.best = candidate if self.best is None or candidate[0] < self.best[0] else self.best
        return covers

    def _shape(self, layouts: IntArray) -> FloatArray:
        """Size, the balance of planes against satellites in a plane, and phasing, each from 0 to 1."""
        size, planes, phasing = layouts.T[:3]
        scaled = np.sqrt(size / self._design.max_satellites)
        return np.column_stack([scaled, np.log(planes) / np.log(size + 1), phasing / planes])

    def _features(self, candidates: IntArray) -> FloatArray:
        """Weighted by how much each matters to coverage."""
        return np.column_stack(
            [self._shape(candidates) * (4, 1, 0.2), self._inclinations_deg[candidates[:, 3]] / 90]
        )

    def sample(self) -> None:
        """Simulate the candidates nearest to the points of an optimised Latin hypercube."""
        tilts, shapes = self._inclinations_deg.size, self._shape(self.layouts)
        count = self._budget(_FIRST_SAMPLES)
        for point in qmc.LatinHypercube(4, optimization="random-cd", seed=self._rng).random(count):
            nearest = (((shapes - point[:3]) * (4, 1, 1)) ** 2).sum(1).argmin()
            self._simulate(np.append(self.layouts[nearest], int(point[3] * tilts)))

    def refine(self) -> None:
        """Simulate the smaller candidate that an RBF surrogate rates best, until that stops paying."""
        failures = 0
        for _ in range(_MAX_ROUNDS):
            layouts = self.smaller_layouts()
            if failures >= self._budget(_PATIENCE) or not len(layouts):
                return
            tilts = self._rng.integers(self._inclinations_deg.size, size=_PREDICTIONS_A_ROUND)
            pool = np.column_stack([self._rng.choice(layouts, _PREDICTIONS_A_ROUND), tilts])
            pool = pool[[tuple(row) not in self.shortfalls for row in pool.tolist()]]
            if not len(pool):
                return
            # The root opens up small shortfalls. Covering candidates go below zero, which puts the
            # surrogate's zero between them and the rest.
            scores = [np.sqrt(shortfall) if shortfall else -0.03 for shortfall in self.shortfalls.values()]
            known = self._features(np.array(list(self.shortfalls)))
            surrogate = RBFInterpolator(known, scores, kernel="linear", smoothing=1e-6)
            predicted = np.maximum(surrogate(self._features(pool)), 0)
            failures = 0 if self._simulate(pool[np.lexsort((pool[:, 0], predicted))[0]]) else failures + 1

    def prove(self) -> None:
        """Rule out every smaller candidate, or find the smallest that covers.

        One gap rules a candidate out, and most show one within a few checks.
        """
        layouts, tilts = self.smaller_layouts(), np.arange(self._inclinations_deg.size)
        for size in np.unique(layouts[:, 0]):
            same = layouts[layouts[:, 0] == size]
            candidates = np.column_stack([np.repeat(same, tilts.size, 0), np.tile(tilts, len(same))])
            found, done = self._coverage.screen(candidates)
            self.screening_checks += done
            if found is not None:
                self.best = found
                return


def smallest_walker(base: Walker, emitters: Fleet, start: datetime, design: Design, seed: int) -> Winner:
    """Search size, planes, phasing and inclination; `base` gives the altitude, pattern, node and propagator.

    The paper's surrogate search gives an upper bound, seldom the smallest. The screening finds that.
    """
    rng = rng_for(seed, "design")
    coverage = Coverage(base, emitters, start, design, rng)
    search = _Search(coverage, design, rng)
    if len(search.layouts):
        search.sample()
        search.refine()
    surrogate_satellites = None if search.best is None else int(search.best[0])
    search.prove()
    if search.best is None:
        raise InputError(
            f"No Walker constellation of up to {design.max_satellites} satellites in {design.max_planes} "
            f"planes keeps every emitter in {design.in_view} cones of {design.cone_half_angle_deg:g} "
            "degrees. Raise design.max_satellites or design.max_planes, widen the cone, or lower in_view."
        )
    size, planes, phasing, tilt = search.best.tolist()
    found = {"satellites": size, "planes": planes, "phasing": phasing}
    walker = base.model_copy(update=found | {"inclination_deg": float(design.inclinations_deg[tilt])})
    fewest = fewest_in_view(walker, emitters, start, design)
    if fewest < design.in_view:
        raise RadioloomError(
            f"The full simulation does not confirm {walker.notation()}: {fewest} in view at worst."
        )
    return Winner(
        walker,
        fewest,
        surrogate_satellites,
        len(search.shortfalls) + 1,
        search.screening_checks / coverage.checks,
        len(search.smaller_layouts()) * len(design.inclinations_deg) + 1,
    )
