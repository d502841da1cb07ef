"""dvc.yaml itself, on the sample data at a tiny size, and the package as it is installed."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("scenes", "orbits", "models", "pipeline")
TINY = """
scenes: {cells: 64, cell_size_m: 4}
transmitters: {count: 2}
verify: {transmitters: 1, rays: 2000000}
spectrum: {rows: 64, columns: 128}
scenarios:
  paper18: {emitters: samples/paper_targets.csv, frames: 20}
runs:
  transunet: {model: transunet, data: beam_maps, steps: 2, crop_cells: 64}
  srflow: {model: srflow, data: spectrum, steps: 2}
cities:
  helsinki: {source: samples/helsinki.osm.pbf, tiles: 10}
"""


def run(folder, *command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(folder / ".site")} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def workspace(tmp_path):
    shutil.copy(ROOT / "dvc.yaml", tmp_path)
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc" / "config").write_text((ROOT / ".dvc" / "config").read_text() + "    no_scm = true\n")
    (tmp_path / "params.yaml").write_text(TINY)
    return tmp_path


def copy_source(target):
    for name in (*PACKAGES, "src"):
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, target / name, symlinks=True, ignore=ignored)


@pytest.mark.sionna
def test_repro_runs_everything_once_and_then_only_what_changed(workspace):
    def repro():
        return set(re.findall(r"Running stage '(.+)'", run(workspace, "dvc", "repro"))) - {"fingerprint"}

    per_city = {"footprints", "scenes", "trace", "verify", "draw_beam_maps"}
    learning = {f"{stage}@transunet" for stage in ("split", "train", "evaluate")}
    assert {"verify@helsinki", "spectrum@paper18", "evaluate@srflow"} | learning <= repro()
    assert json.loads((workspace / "results/verify/helsinki.json").read_text())["status"] == "passed"
    assert {"median_db", "rmse", "mean_map.rmse"} <= set(run(workspace, "dvc", "metrics", "show").split())
    run(workspace, "dvc", "plots", "show")
    page = (workspace / "dvc_plots" / "index.html").read_text()
    assert all(name in page for name in ("helsinki.png", "paper18.png", "srflow.png", "val_rmse_db"))
    assert repro() == set()

    (workspace / "params.yaml").write_text(TINY + "  centre: {source: samples/helsinki.osm.pbf, tiles: 1}\n")
    assert repro() == {f"{stage}@centre" for stage in per_city} | learning


def test_each_edit_outdates_only_the_stages_that_use_it(workspace):
    copy_source(workspace / "code")

    def fingerprints(*assignments):
        program = "from radioloom.pipeline.cli.app import main; main()"
        options = ("--params", "params.yaml", "-o", "f.json", *assignments)
        run(workspace, sys.executable, "-c", program, "fingerprint", *options, PYTHONPATH="code/src")
        return json.loads((workspace / "f.json").read_text())

    def outdated_by(file, *assignments):
        nonlocal before
        with (workspace / file).open("a") as text:
            text.write("\n")
        previous, before = before, fingerprints(*assignments)
        return {stage for stage in before if before[stage] != previous[stage]}

    before = fingerprints()
    assert outdated_by("params.yaml", "--set", "beam_maps.max_depth=3") == set()
    assert outdated_by("code/models/settings.py") == {"split", "train"}
    assert outdated_by("code/scenes/beams/fan.py") == {"trace", "verify", "train"}
    assert outdated_by("code/scenes/sources/osm_file.py") == {"footprints", "scenes"}
    assert outdated_by("code/orbits/elements.py") == {"elements", "spectrum", "train"}
    assert outdated_by("samples/paper_targets.csv") == {"elements", "spectrum"}
    assert outdated_by("params.yaml", "--set", "transmitters.count=3") == {"trace"}


def test_the_wheel_holds_every_module_under_radioloom(tmp_path):
    copy_source(tmp_path)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    run(tmp_path, sys.executable, "-m", "build", "--wheel", "--no-isolation")
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {
        f"radioloom/{path.relative_to(ROOT)}" for name in PACKAGES for path in (ROOT / name).rglob("*.py")
    }
    expected |= {f"radioloom/{path.name}" for path in (ROOT / "src/radioloom").glob("*.py")}
    assert names == expected | {"radioloom/py.typed"}


def test_the_three_packages_import_neither_each_other_nor_the_pipeline():
    for package in PACKAGES[:3]:
        for path in (ROOT / package).rglob("*.py"):
            imported = set(re.findall(r"(?:from|import) radioloom\.(\w+)", path.read_text()))
            assert imported & set(PACKAGES) <= {package}, path
