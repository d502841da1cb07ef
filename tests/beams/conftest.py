from dataclasses import replace

import numpy as np
import pytest
from shapely import Polygon, affinity, box

from radioloom.scenes.beams.antenna import build_antenna
from radioloom.scenes.beams.fan import FanEngine
from radioloom.scenes.beams.gains import agreement, differences_db, indoor_cells, path_gain_db
from radioloom.scenes.beams.settings import BeamMapSettings
from radioloom.scenes.folder import write_scene
from radioloom.scenes.raster import height_raster, wholly_outdoors
from radioloom.scenes.scene import Prism, Scene


@pytest.fixture(scope="session")
def town():
    """Party walls between unequal houses, a courtyard, a concave block and a roof under the receivers."""
    courtyard = Polygon(box(-38, 10, -8, 38).exterior, [box(-31, 17, -15, 31).exterior])
    concave = Polygon([(9, -36), (39, -36), (39, -10), (29, -10), (29, -26), (9, -26)])
    outlines = [
        (box(8, 9, 18, 21), 6, "brick"),
        (box(18, 9, 28, 21), 18, "glass"),
        (box(28, 9, 38, 21), 4, "wood"),
        (box(8, 21, 38, 33), 12, "concrete"),
        (courtyard, 22, "marble"),
        (concave, 15, "metal"),
        (box(-30, -22, -14, -12), 1, "metal"),
        (box(-36, -40, -10, -32), 7, "brick"),
    ]
    prisms = (Prism(affinity.rotate(outline, 12, (0, 0)), height, name) for outline, height, name in outlines)
    return Scene("town", tuple(prisms), cells=48, cell_size_m=2.0, ground_half_m=60.0)


class Rig:
    """One scene and one set of settings, traced by each solver into decibels."""

    def __init__(self, scene, folder, beams=None, **settings):
        self.scene, self.folder, self.settings = scene, folder, BeamMapSettings(**settings)
        self.antenna = build_antenna(self.settings.array, self.settings.codebook)
        if beams:
            self.antenna = replace(self.antenna, codebook=self.antenna.codebook[beams])

    def decibels(self, gain):
        indoors = indoor_cells(height_raster(self.scene), self.settings)
        return path_gain_db(gain, indoors, self.antenna, self.settings.frequency_hz)

    def exported(self):
        from radioloom.scenes.beams.sionna_scene import SionnaScene

        write_scene(self.scene, self.folder)
        return SionnaScene(self.folder / "scene.xml", self.scene, self.settings, self.antenna)

    def fan(self, position_m, yaw_deg=25.0):
        engine = FanEngine(self.scene, self.settings, self.antenna)
        return self.decibels(engine.trace(np.array(position_m, float), yaw_deg))

    def sionna(self, position_m, yaw_deg=25.0):
        from radioloom.scenes.beams.sionna_engine import SionnaEngine

        engine = SionnaEngine(self.exported(), prisms_only=True, seed=0)
        return self.decibels(engine.trace(np.array(position_m, float), yaw_deg))

    def stock(self, position_m, yaw_deg=25.0, rays=4_000_000, seed=42):
        return self.decibels(self.exported().trace_stock(np.array(position_m, float), yaw_deg, rays, seed))

    def compare(self, first_db, second_db, cells=None):
        result = agreement(
            differences_db(first_db, second_db, wholly_outdoors(self.scene) if cells is None else cells)
        )
        assert result.compared > 100
        return result


@pytest.fixture
def rig(town, tmp_path):
    return lambda scene=town, **settings: Rig(scene, tmp_path / "scene", **settings)
