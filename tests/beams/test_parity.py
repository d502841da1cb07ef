"""Both engines against the stock Sionna solvers, on the exported scene."""

import numpy as np
import pytest

from radioloom.errors import RadioloomError
from radioloom.scenes.beams.gains import receiver_plane_m
from radioloom.scenes.materials import MATERIALS
from radioloom.scenes.raster import height_raster, wholly_outdoors

pytestmark = pytest.mark.sionna

STREET = (1.3, -2.1, 10.0)
PANEL = {"rows": 4, "columns": 4, "element": "tr38901", "downtilt_deg": 12}
CASES = {
    "default": {"beams": [0, 5]},
    "28 GHz, horizontal": {"frequency_hz": 28e9, "array": {"polarization": "H"}, "beams": [3]},
    "1 GHz, dipoles, depth 6": {
        "frequency_hz": 1e9,
        "max_depth": 6,
        "array": {"element": "dipole"},
        "beams": [6],
    },
    "40 GHz, depth 1": {"frequency_hz": 40e9, "max_depth": 1, "beams": [2]},
    "uniform, half-wave dipoles": {
        "array": {"element": "hw_dipole", "rows": 2, "columns": 3, "downtilt_deg": 30},
        "codebook": {"kind": "uniform"},
    },
    "oversampled, wide spacing": {
        "array": {"horizontal_spacing_wavelengths": 0.8, "polarization": "VH"},
        "codebook": {"oversampling": 4},
        "beams": [21],
    },
    "tilted cross-polarised panel": {
        "array": PANEL | {"polarization": "cross", "vertical_spacing_wavelengths": 0.7},
        "codebook": {"kind": "dft2d"},
        "beams": [5],
    },
    "16 x 16": {"array": {"rows": 16, "columns": 16}, "codebook": {"kind": "dft2d"}, "beams": [6 * 16 + 5]},
}


def assert_both_match_stock(setup, position_m, median_db=0.1, mean_db=0.45):
    """The stock run's own noise is about 0.04 dB in the median and 0.25 dB in the mean."""
    stock = setup.stock(position_m)
    for engine in (setup.fan, setup.sionna):
        result = setup.compare(engine(position_m), stock)
        assert result.median_db < median_db and result.mean_db < mean_db, (engine.__name__, result)


@pytest.mark.parametrize("case", CASES)
def test_arrays_codebooks_and_bands(rig, case):
    assert_both_match_stock(rig(**{"rays": 1_000_000} | CASES[case]), STREET)


def test_a_users_dual_polarised_matrix(rig, tmp_path):
    weights = np.random.default_rng(0).normal(size=(2, 12, 2)) @ (1, 1j)
    np.save(tmp_path / "weights.npy", weights)
    array = {"rows": 2, "columns": 3, "polarization": "VH", "downtilt_deg": 20}
    assert_both_match_stock(
        rig(array=array, codebook={"file": tmp_path / "weights.npy"}, rays=1_000_000), STREET
    )


@pytest.mark.parametrize(
    ("position_m", "rx_height_m"),
    [((19, 19, 25), 1.5), ((9, 17, 9), 1.5), (STREET, 5), ((1.3, -2.1, 3), 14), ((19, 19, 25), 13)],
    ids=[
        "on the highest roof",
        "on a roof beside a taller house",
        "over low roofs",
        "below",
        "high above roofs",
    ],
)
def test_mast_and_receiver_heights(rig, position_m, rx_height_m):
    setup = rig(rx_height_m=rx_height_m, beams=[5], rays=1_000_000)
    assert_both_match_stock(setup, position_m)
    over_roofs = (height_raster(setup.scene) > 0) & (height_raster(setup.scene) < rx_height_m)
    if rx_height_m > 10:
        assert setup.compare(setup.fan(position_m), setup.stock(position_m), over_roofs).median_db < 0.1


@pytest.mark.parametrize(
    "physics", [{"diffraction": True}, {"scattering_coefficient": 0.4}, {"transmission": True}], ids=str
)
def test_what_only_sionna_models(rig, physics):
    """Our map is as close to a stock run as another stock run is."""
    setup = rig(engine="sionna", beams=[5], rays=4_000_000, **physics)
    stock, ours = setup.stock(STREET), setup.sionna(STREET)
    noise = setup.compare(setup.stock(STREET, rays=3_900_001, seed=7), stock)
    assert setup.compare(ours, stock).mean_db < 1.25 * noise.mean_db
    # What the added physics brings to the cells that specular paths leave dark.
    dark = (rig(beams=[5]).fan(STREET) < -130) & wholly_outdoors(setup.scene)
    ours_db, stock_db = (
        10 * np.log10(np.mean(10 ** (maps[dark].clip(max=-100) / 10))) for maps in (ours, stock)
    )
    assert stock_db > -125 and ours_db == pytest.approx(stock_db, abs=1)


@pytest.mark.parametrize("fault", [np.nan, 100.0])
def test_an_impossible_solve_is_repeated_and_never_kept(rig, monkeypatch, fault):
    from radioloom.scenes.beams.sionna_engine import _AllBeamsSolver

    faults, solve = [fault], _AllBeamsSolver.solve
    monkeypatch.setattr(
        _AllBeamsSolver, "solve", lambda *given: solve(*given) + (faults.pop() if faults else 0)
    )
    setup = rig(beams=[5], rays=300_000)
    assert setup.compare(setup.sionna(STREET), setup.fan(STREET)).median_db < 0.2
    faults += [fault] * 4
    with pytest.raises(RadioloomError, match="NaN or a gain above 1"):
        setup.sionna(STREET)


def test_a_mast_at_receiver_height_matches_the_path_solver(rig):
    """The stock map solver loses the direct path here, so sum the power of exact paths to cell centres."""
    import sionna.rt as rt

    setup, position_m = rig(beams=[4, 6], array={"columns": 8}), np.array([1.3, -2.1, 1.5])
    maps = {"fan": setup.fan(position_m), "sionna": setup.sionna(position_m)}
    exported = setup.exported()
    scene = exported.place(position_m, 25.0)["scene"]
    assert receiver_plane_m(setup.settings, 1.5) == pytest.approx(1.45)
    scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="VH")
    lit = np.argwhere((maps["fan"] > -110).all(axis=0))
    cells = np.random.default_rng(0).permutation(lit)[:30]
    offsets_m = [(dx, dy) for dx in (-2 / 3, 0, 2 / 3) for dy in (-2 / 3, 0, 2 / 3)]
    for index, (row, column) in enumerate(cells.tolist()):
        for point, (dx, dy) in enumerate(offsets_m):
            scene.add(
                rt.Receiver(f"rx-{index}-{point}", position=[2 * column - 47 + dx, 2 * row - 47 + dy, 1.5])
            )
    paths = rt.PathSolver()(scene, max_depth=3, refraction=False, samples_per_src=30_000)
    channel = np.array(paths.a[0]) + 1j * np.array(paths.a[1])  # [rx, rx port, tx, antenna, path]
    power = (np.abs(np.einsum("rpan,ba->brpn", channel[:, :, 0], setup.antenna.codebook)) ** 2).sum(
        axis=(2, 3)
    )
    exact_db = 10 * np.log10(power.reshape(2, len(cells), -1).mean(axis=2) + 1e-16)
    for name, maps_db in maps.items():
        assert np.median(np.abs(maps_db[:, *cells.T] - exact_db)) < 0.1, name


def test_materials_match_sionnas():
    import mitsuba as mi
    from sionna.rt import utils
    from sionna.rt.radio_materials.itu import itu_material

    cos = np.linspace(0.01, 1, 50)
    for name, material in MATERIALS.items():
        for ghz in (max(material.min_ghz, 1) + 0.01, material.max_ghz - 0.01):
            permittivity = utils.complex_relative_permittivity(
                *itu_material(name, mi.Float(ghz * 1e9)), 2e9 * np.pi * ghz
            )
            theirs = utils.itu_coefficients_single_layer_slab(
                mi.Float(cos), permittivity, 0.1, 0.299792458 / ghz
            )
            for ours, expected in zip(material.reflection(ghz * 1e9, cos), theirs[:2], strict=True):
                np.testing.assert_allclose(
                    ours, np.array(expected.real) + 1j * np.array(expected.imag), atol=2e-3
                )
