"""Time, memory and size of a paper-size dataset: 100 scenes from five cities, 100 transmitters each.

Usage: python benchmarks/paper_dataset.py FOLDER_OF_EXTRACTS
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TILES = {
    "monrovia.osm.pbf": 30,
    "new_york_queens.osm.pbf": 20,
    "vancouver.osm.pbf": 20,
    "copenhagen.osm.pbf": 20,
    "berlin.osm.pbf": 10,
}


def main():
    program, data = Path(sys.executable).with_name("radioloom"), Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "scenes").mkdir()
        start = time.perf_counter()
        for file, tiles in TILES.items():
            subprocess.run(
                [program, "scenes", data / file, "-o", work / file, "--tiles", str(tiles)], check=True
            )
            for scene in (work / file).glob("*/scene.xml"):
                scene.parent.rename(work / "scenes" / scene.parent.name)
        built = time.perf_counter()
        subprocess.run(
            [program, "trace", work / "scenes", "-o", work / "maps", "--transmitters", "100"], check=True
        )
        traced = time.perf_counter()
        size_gb = sum(path.stat().st_size for path in (work / "maps").rglob("*")) / 1e9
        scenes = len(list((work / "scenes").iterdir()))
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    print(
        f"{scenes} scenes in {built - start:.0f} s, traced in {traced - built:.0f} s into {size_gb:.1f} GB."
    )
    print(f"The largest process of either stage took {peak_gb:.2f} GB.")


if __name__ == "__main__":
    main()
