from datetime import datetime, timedelta
from itertools import product

import numpy as np
import pytest

from radioloom.errors import InputError
from radioloom.orbits.coverage import Coverage, fewest_in_view
from radioloom.orbits.design import smallest_walker
from radioloom.orbits.elements import read_elements
from radioloom.orbits.fleet import Sgp4Fleet
from radioloom.orbits.settings import Design, Walker
from radioloom.seeds import rng_for

START = datetime(2025, 5, 22, 4)
BASE = Walker(altitude_km=800)
SMALL = {
    "hours": 4,
    "step_s": 240,
    "max_satellites": 40,
    "max_planes": 6,
    "inclinations_deg": (20, 40, 55, 70, 90),
}


@pytest.fixture(scope="module")
def targets(samples):
    return Sgp4Fleet.for_run(read_elements(samples / "paper_targets.csv"), START, START + timedelta(days=1))


def exhaustive(base, emitters, design):
    """The first size that covers, by placing every satellite, and how many simulations that took."""
    count = 0
    for size, planes in product(
        range(design.in_view, design.max_satellites + 1), range(1, design.max_planes + 1)
    ):
        for phasing, tilt in product(range(planes * (size % planes == 0)), design.inclinations_deg):
            count += 1
            walker = base.model_copy(
                update={"satellites": size, "planes": planes, "phasing": phasing, "inclination_deg": tilt}
            )
            if fewest_in_view(walker, emitters, START, design) >= design.in_view:
                return size, count
    raise AssertionError("nothing covers")


@pytest.mark.parametrize(
    ("members", "in_view", "cone_deg", "pattern"),
    [
        (slice(0, 3), 3, 40, "delta"),
        (slice(3, 6), 1, 45, "delta"),
        (slice(2, 8), 2, 65, "delta"),
        (slice(6, 9), 1, 50, "star"),
    ],
)
def test_the_same_size_as_exhaustive_search_with_a_fifth_of_the_simulations(
    targets, members, in_view, cone_deg, pattern
):
    base, emitters = BASE.model_copy(update={"pattern": pattern}), targets.part(members)
    design = Design(in_view=in_view, cone_half_angle_deg=cone_deg, **SMALL)
    size, simulations = exhaustive(base, emitters, design)
    for seed in range(2):
        winner = smallest_walker(base, emitters, START, design, seed)
        cost = winner.simulations + winner.screening_simulations
        print(f"\nsize {size}: {simulations} against {cost:.1f} simulations")
        print(f"the surrogate alone: size {winner.surrogate_satellites} in {winner.simulations}")
        assert winner.surrogate_satellites >= size
        assert winner.walker.satellites == size
        assert winner.fewest_in_view >= in_view
        assert winner.exhaustive_simulations <= simulations
        assert 5 * cost <= simulations


def test_counting_by_arcs_agrees_with_placing_every_satellite(targets):
    rng, base = rng_for(0, "test"), BASE.model_copy(update={"raan_deg": 33})
    for _ in range(20):
        planes, per_plane, tilt = rng.integers(3, 9), rng.integers(4, 12), rng.integers(5)
        keys = {"satellites": planes * per_plane, "planes": planes, "phasing": rng.integers(planes)}
        walker = base.model_copy(update=keys | {"inclination_deg": SMALL["inclinations_deg"][tilt]})
        fewest = fewest_in_view(walker, targets, START, Design(cone_half_angle_deg=70, **SMALL))
        for wanted in {max(fewest, 1), fewest + 1}:
            coverage = Coverage(
                base, targets, START, Design(in_view=wanted, cone_half_angle_deg=70, **SMALL), rng
            )
            assert (coverage.shortfall(np.array([*keys.values(), tilt])) == 0) == (wanted <= fewest)


def test_impossible_requests_say_why(targets):
    with pytest.raises(InputError, match=r"up to 40 satellites .* widen the cone"):
        smallest_walker(BASE, targets, START, Design(cone_half_angle_deg=5, **SMALL), 0)
    with pytest.raises(InputError, match=r"GPS .* comes below the observers"):
        smallest_walker(Walker(altitude_km=25_000), targets, START, Design(**SMALL), 0)
