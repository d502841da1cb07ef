"""The default fusion's error against griddata's, on the same samples and over the cells that griddata fills.

Usage: python benchmarks/spectrum_fusion.py [DATA_FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from spectrum_recipe import grid_samples
from threadpoolctl import threadpool_limits

from radioloom.orbits.elements import read_elements
from radioloom.orbits.settings import Scenario, SpectrumSettings
from radioloom.pipeline.spectrum import plan_simulation

FRAMES = range(170, 2161, 270)


def scenarios(orbits):
    paper = orbits / "celestrak-2025-05-21" / "paper18.tle"
    numbers = [one.number for one in read_elements(paper)]
    for count in range(3, 19, 3):
        yield f"the paper's first {count}", {"emitters": {"file": paper, "select": numbers[:count]}}
    yield "18, in episodes", {"emitters": paper, "episodes": {}}
    yield "18, swept by 48 satellites", {"emitters": paper, "walker": "50:48/8/7"}
    yield "572 in GEO", {"emitters": orbits / "celestrak-2025-05-21" / "geo.tle"}
    yield "Iridium", {"emitters": orbits / "celestrak-2025-06-24" / "iridium.tle"}


def squared_errors(frame):
    theirs = grid_samples(frame["sample_lat_deg"], frame["sample_lon_deg"], frame["sample_power_dbw"])
    return [
        np.mean((grid - frame["power_dbw"])[np.isfinite(theirs)] ** 2)
        for grid in (frame["fused_power_dbw"], theirs)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    for label, keys in scenarios(parser.parse_args().data / "orbits"):
        simulation, _ = plan_simulation(Scenario(frames=FRAMES.stop, **keys), SpectrumSettings(), 0)
        with threadpool_limits(1):
            errors = np.array([squared_errors(frame) for frame in simulation.frames(FRAMES)])
        own_db, their_db = np.sqrt(errors.mean(0))
        worst = np.sqrt(errors[:, 0] / errors[:, 1]).max()
        print(
            f"{label:28} radioloom {own_db:.3f} dB, griddata {their_db:.3f} dB; worst ratio {worst:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
