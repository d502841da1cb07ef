"""The stages that turn a city into footprints, and footprints into a folder of scenes."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from radioloom.errors import InputError
from radioloom.pipeline.outputs import require_replaceable, staged_file, staged_folder
from radioloom.pipeline.params import Params
from radioloom.pipeline.workers import Workers
from radioloom.scenes.build import ScenePlan, plan_scenes
from radioloom.scenes.buildings import HEIGHT_SOURCES, drawable_materials
from radioloom.scenes.folder import holds_only_a_scene, write_scene
from radioloom.scenes.footprints import Footprints, is_own_schema, write_footprints
from radioloom.scenes.raster import height_raster
from radioloom.scenes.settings import City
from radioloom.scenes.sites import read_sites
from radioloom.scenes.sources.files import read_footprints

SUMMARY = "summary.json"
# Starting a worker takes as long as meshing this many buildings.
_BUILDINGS_PER_WORKER = 30_000


def load_footprints(city: City) -> Footprints:
    if city.source:
        return read_footprints(city.source, city.layer)
    from radioloom.scenes.sources.download import download_footprints

    return download_footprints(city)


def save_footprints(city: City, output: Path) -> Footprints:
    """Read or download the city, and keep it as GeoParquet together with the area that it covers."""
    if output.suffix != ".parquet":
        raise InputError(f"{output}: footprints are saved as GeoParquet, so the name must end in .parquet.")
    require_replaceable(output, "radioloom's footprints", _holds_footprints)
    footprints = load_footprints(city)
    with staged_file(output) as work:
        write_footprints(footprints, work)
    return footprints


def build_scenes(name: str, city: City, params: Params, output: Path, workers: Workers) -> dict[str, Any]:
    """Write one folder per scene, and a summary, which is also returned."""
    frequency_hz = params.beam_maps.frequency_hz
    # Everything that can be refused at once is, before a long read or a download.
    drawable_materials(params.scenes, frequency_hz)
    sites = read_sites(city.sites) if city.sites else None
    with staged_folder(output, "radioloom's scenes", _holds_scenes) as work:
        footprints = load_footprints(city)
        plans = plan_scenes(
            footprints, name, city, params.scenes, sites=sites, seed=params.seed, frequency_hz=frequency_hz
        )
        if workers.count is None and sum(len(plan.buildings) for plan in plans) < 2 * _BUILDINGS_PER_WORKER:
            workers = Workers(1, workers.scheduler)
        records = workers.run(partial(_write, work), plans, "Building scenes")
        summary = {
            "city": name,
            "attribution": footprints.attribution,
            "seed": params.seed,
            "frequency_hz": frequency_hz,
            "parameters": params.scenes.model_dump(mode="json"),
            "footprints": len(footprints.table),
            "height_shares": _shares(sum((Counter(record["heights"]) for record in records), Counter())),
            "sites_left_out": len(sites or ()) - sum(record["sites"] for record in records),
            "sites_without_height": sum(site.height_m is None for plan in plans for site in plan.sites),
            "sites_without_bearing": sum(site.bearing_deg is None for plan in plans for site in plan.sites),
            "scenes": records,
        }
        (work / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return summary


def _write(directory: Path, plan: ScenePlan) -> dict[str, Any]:
    scene = plan.build()
    write_scene(scene, directory / scene.name)
    sources = Counter(prism.height_source for prism in scene.prisms)
    return {
        "name": scene.name,
        "cover": round(float((height_raster(scene) > 0).mean()), 4),
        "heights": {source: sources[source] for source in HEIGHT_SOURCES},
        "sites": len(scene.sites),
    }


def _shares(counts: Counter[str]) -> dict[str, float]:
    return {source: round(counts[source] / max(counts.total(), 1), 4) for source in HEIGHT_SOURCES}


def _holds_scenes(directory: Path) -> bool:
    folders = [path for path in directory.iterdir() if path.name != SUMMARY]
    return bool(folders) and all(map(holds_only_a_scene, folders))


def _holds_footprints(path: Path) -> bool:
    try:
        return path.is_file() and is_own_schema(pq.read_schema(path.absolute()))
    except pa.ArrowInvalid:
        return False
