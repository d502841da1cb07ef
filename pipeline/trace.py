"""The trace stage: scenes in, a store of per-beam path gain maps out."""

import functools
import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.pipeline.beam_store import SceneFacts, beam_fields, fixed_tables, transmitter_tables
from radioloom.pipeline.outputs import file_sha256
from radioloom.pipeline.params import Params
from radioloom.pipeline.store import Draft, create_store, pack_db
from radioloom.pipeline.workers import Workers
from radioloom.scenes.beams.antenna import Antenna, build_antenna
from radioloom.scenes.beams.gains import indoor_cells, path_gain_db, unreached_share
from radioloom.scenes.beams.sionna_probe import require_sionna
from radioloom.scenes.beams.sources import Source, find_sources
from radioloom.scenes.materials import check_frequency
from radioloom.scenes.raster import height_raster
from radioloom.scenes.transmitters import place_transmitters

MAX_SAMPLE_VALUES = 2**27


@dataclass(frozen=True)
class _Shard:
    source: Source
    scene_index: int
    transmitters: range


def trace(scenes: Path, output: Path, params: Params, workers: Workers) -> None:
    """Trace every transmitter of every scene in `scenes`, a folder or one XML file."""
    settings = params.beam_maps
    antenna = build_antenna(settings.array, settings.codebook)
    sources = find_sources(scenes, settings, params.scenes)
    facts = [_inspect(source, params) for source in sources]
    _check_grids(facts, antenna.beams)
    if settings.engine == "sionna":
        require_sionna()

    count = max(scene.transmitters for scene in facts)
    fields = beam_fields(len(facts), count, antenna.beams, facts[0].cells)
    per_shard = fields["path_gain_db"].shards[1]
    shards = [
        _Shard(source, index, range(first, min(first + per_shard, count)))
        for index, source in enumerate(sources)
        for first in range(0, count, per_shard)
    ]
    tables = fixed_tables(facts, antenna).assign_attrs(_provenance(facts, params))
    with create_store(output, "beam_maps", tables, fields) as draft:
        records = workers.run(functools.partial(_fill, draft, params, antenna), shards, "Tracing")
        draft.add(transmitter_tables(np.concatenate(records).reshape(len(facts), count, -1)))


def scene_sha256(source: Source) -> str:
    """Identifies a scene by its XML and the meshes and prisms that lie with it."""
    folder = source.xml.parent
    files = [source.xml, *sorted(folder.glob("meshes/*.ply")), *folder.glob("prisms.npz")]
    return hashlib.sha256("".join(map(file_sha256, files)).encode()).hexdigest()


def _inspect(source: Source, params: Params) -> SceneFacts:
    scene = source.read(params.beam_maps)
    materials = [scene.ground_material, *(prism.material for prism in scene.prisms)]
    check_frequency(materials, params.beam_maps.frequency_hz)
    return SceneFacts(
        scene.name,
        scene.cells,
        scene.cell_size_m,
        scene.center_lat_deg,
        scene.center_lon_deg,
        scene.crs,
        scene.attribution,
        scene_sha256(source),
        len(scene.sites) or params.transmitters.count,
    )


def _check_grids(facts: list[SceneFacts], beams: int) -> None:
    first = facts[0]
    for scene in facts:
        if (scene.cells, scene.cell_size_m) != (first.cells, first.cell_size_m):
            raise InputError(
                f"A store has one grid, but {first.name} has {first.cells} cells of {first.cell_size_m:g} m "
                f"and {scene.name} has {scene.cells} of {scene.cell_size_m:g} m. Trace them separately."
            )
    if beams * first.cells**2 > MAX_SAMPLE_VALUES:
        raise InputError(
            f"{beams} beams of {first.cells} x {first.cells} cells are over the limit of "
            f"{MAX_SAMPLE_VALUES:,} values a transmitter. Lower beam_maps.cells, or use a smaller codebook."
        )


def _provenance(facts: list[SceneFacts], params: Params) -> dict[str, object]:
    settings = params.beam_maps
    parameters = params.model_dump(mode="json", include={"beam_maps", "transmitters"})
    hashes = {scene.name: scene.sha256 for scene in facts}
    if file := settings.codebook.file:
        parameters["beam_maps"]["codebook"]["file"] = file.name
        hashes[file.name] = file_sha256(file)
    engine_packages = ("sionna-rt", "mitsuba", "drjit") if settings.engine == "sionna" else ()
    return {
        "engine": settings.engine,
        "frequency_hz": settings.frequency_hz,
        "rx_height_m": settings.rx_height_m,
        "max_depth": settings.max_depth,
        "downtilt_deg": settings.array.downtilt_deg,
        "cell_size_m": facts[0].cell_size_m,
        "parameters": parameters,
        "seed": params.seed,
        "input_hashes": hashes,
        "versions": {name: version(name) for name in engine_packages},
        "attribution": "; ".join(sorted({scene.attribution for scene in facts} - {""})),
    }


def _fill(draft: Draft, params: Params, antenna: Antenna, shard: _Shard) -> FloatArray:
    """Write one shard, and return its rows of `transmitter_tables`."""
    settings = params.beam_maps
    scene = shard.source.read(settings)
    heights_m = height_raster(scene)
    if shard.transmitters.start == 0:
        draft.write("building_height_m", (shard.scene_index,), heights_m[None])
    indoors = indoor_cells(heights_m, settings)
    placed = place_transmitters(scene, params.transmitters, params.seed)
    engine = shard.source.engine(scene, settings, antenna, params.seed)

    packed = np.empty((1, len(shard.transmitters), antenna.beams, *heights_m.shape), np.int16)
    records = np.full((len(shard.transmitters), 5), np.nan)
    for row, index in enumerate(shard.transmitters):
        if index >= len(placed.yaw_deg):
            pack_db(np.full(packed.shape[2:], np.nan, np.float32), packed[0, row])
            continue
        position_m, yaw_deg = placed.position_m[index], float(placed.yaw_deg[index])
        maps_db = path_gain_db(engine.trace(position_m, yaw_deg), indoors, antenna, settings.frequency_hz)
        pack_db(maps_db, packed[0, row])
        records[row] = *position_m, yaw_deg, unreached_share(maps_db)
    draft.write("path_gain_db", (shard.scene_index, shard.transmitters.start), packed)
    return records
