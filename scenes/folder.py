"""A scene on disk: `scene.xml` and `meshes/` for Sionna, `scene.json` and `prisms.npz` for the rest."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile

import numpy as np
import shapely

from radioloom.errors import InputError
from radioloom.scenes.materials import MATERIALS, THICKNESS_M
from radioloom.scenes.scene import Prism, Scene, Site

_XML, _DESCRIPTION, _PRISMS = "scene.xml", "scene.json", "prisms.npz"
_OUR_PATHS = {_XML, _DESCRIPTION, _PRISMS, "meshes"} | {
    f"meshes/{name}.ply" for name in ("ground", *MATERIALS)
}


def write_scene(scene: Scene, folder: Path) -> None:
    (folder / "meshes").mkdir(parents=True, exist_ok=True)
    _write_sionna_files(scene, folder)
    points, offsets = np.empty((0, 2)), (np.zeros(1, np.int32),) * 2
    if scene.prisms:
        _, points, offsets = shapely.to_ragged_array([prism.outline for prism in scene.prisms])
    np.savez(
        folder / _PRISMS,
        points_m=points,
        ring_offsets=offsets[0],
        prism_offsets=offsets[1],
        height_m=np.array([prism.height_m for prism in scene.prisms], float),
        material=np.array([prism.material for prism in scene.prisms], bytes),
        height_source=np.array([prism.height_source for prism in scene.prisms], bytes),
    )
    description = {
        field.name: getattr(scene, field.name) for field in fields(scene) if field.name != "prisms"
    }
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2, default=asdict) + "\n", "utf-8")


def read_scene(folder: Path) -> Scene:
    """The scene takes its folder's name, so a renamed or copied folder is a scene of its own."""
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        with (folder / _PRISMS).open("rb") as file, np.load(file) as arrays:
            offsets = (arrays["ring_offsets"], arrays["prism_offsets"])
            outlines = shapely.from_ragged_array(shapely.GeometryType.POLYGON, arrays["points_m"], offsets)
            names = (arrays[key].astype(str).tolist() for key in ("material", "height_source"))
            prisms = tuple(map(Prism, outlines, arrays["height_m"].tolist(), *names))
        sites = tuple(Site(**site) for site in description["sites"])
        return Scene(**description | {"name": folder.resolve().name, "prisms": prisms, "sites": sites})
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder} is not a whole radioloom scene ({error}). Build it again with `radioloom scenes`."
        ) from None


def list_scenes(directory: Path) -> list[Path]:
    """The scene folders in `directory` by name, or `directory` itself if it is one."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder. Build scenes with `radioloom scenes SOURCE -o DIR`.")
    if (directory / _XML).is_file():
        return [directory]
    folders = sorted(path.parent for path in directory.glob(f"*/{_XML}"))
    if not folders:
        raise InputError(f"{directory} holds no scenes. Build them with `radioloom scenes SOURCE -o DIR`.")
    return folders


def holds_only_a_scene(folder: Path) -> bool:
    """Whether `write_scene` made this folder and everything in it."""
    paths = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    return _PRISMS in paths and paths <= _OUR_PATHS


def _write_sionna_files(scene: Scene, folder: Path) -> None:
    # Reading a scene does not wait for trimesh to load.
    from radioloom.scenes.mesh import ground_mesh, prism_mesh

    shapes = {"ground": (scene.ground_material, ground_mesh(scene.ground_half_m))}
    for material in sorted({prism.material for prism in scene.prisms}):
        shapes[material] = (
            material,
            prism_mesh([prism for prism in scene.prisms if prism.material == material]),
        )

    add = ElementTree.SubElement
    root = ElementTree.Element("scene", version="2.1.0")
    for material in sorted({material for material, _ in shapes.values()}):
        bsdf = add(root, "bsdf", type="itu-radio-material", id=material)
        add(bsdf, "string", name="type", value=material)
        add(bsdf, "float", name="thickness", value=str(THICKNESS_M))
    for name, (material, mesh) in shapes.items():
        mesh.export(folder / "meshes" / f"{name}.ply")
        shape = add(root, "shape", type="ply", id="ground" if name == "ground" else f"buildings-{name}")
        add(shape, "string", name="filename", value=f"meshes/{name}.ply")
        add(shape, "boolean", name="face_normals", value="true")
        add(shape, "ref", id=material, name="bsdf")
    ElementTree.indent(root)
    (folder / _XML).write_bytes(ElementTree.tostring(root) + b"\n")
