import numpy as np
import pytest

from radioloom.errors import InputError
from radioloom.orbits.antennas import Antenna, read_pattern
from radioloom.orbits.settings import Transmitter

WAVELENGTHS = 2 * 14.5e9 / 299_792_458


def gain_dbi(angles_deg, **keys):
    return 20 * np.log10(np.abs(Antenna.of(Transmitter(**keys), 14.5e9).amplitude(np.radians(angles_deg))))


def test_uniform_aperture_has_the_textbook_beam():
    half, null, lobe = np.degrees(np.arcsin(np.array([0.5145, 1.21967, 1.6347]) / WAVELENGTHS))
    gains = gain_dbi([0, half, lobe, null, 91, 180])
    np.testing.assert_allclose(gains[:3], [47.06, 47.06 - 3.01, 47.06 - 17.57], atol=0.01)
    assert gains[3] < -30
    np.testing.assert_allclose(gains[4:], -30)


def test_gaussian_beamwidth_is_stks():
    """STK gives its default 1 m Gaussian antenna a beamwidth of 1.59733 degrees."""
    gains = gain_dbi([0, 1.59733 / 2, 120], pattern="gaussian", dish_m=1)
    np.testing.assert_allclose(gains, [41.0376, 41.0376 - 3.0103, -30], atol=1e-3)


@pytest.mark.parametrize(("level_db", "corner"), [(-20, 2.58), (-25, 2.88), (-30, 3.16)])
def test_s672_envelope(level_db, corner):
    ratios = np.array([0, 1, 2, corner + 0.01, 6.3, 10, 300])
    gains = gain_dbi(ratios * np.degrees(0.5145 / WAVELENGTHS), pattern="s672", s672_side_lobe_db=level_db)
    np.testing.assert_allclose(gains[:-1] - 47.06, [0, -3, -12, level_db, level_db, level_db - 5], atol=0.01)
    assert gains[-1] == 0


def test_a_table_is_interpolated_in_decibels(tmp_path):
    path = tmp_path / "horn.csv"
    path.write_text("Measured horn\n\nAngle (deg);Gain (dBi)\n10;5,0\n0;20\n\n60;-10\n")
    np.testing.assert_allclose(gain_dbi([0, 5, 35, 61], pattern_file=path), [20, 12.5, -2.5, -30])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("-5,1\n0,2", "line 2: angle_deg is -5"),
        ("1,1\n2,2", "0 degrees"),
        ("0,1\n0,2", "line 3: a second gain"),
        ("0,5000\n1,10", "linear"),
    ],
)
def test_bad_tables_are_refused(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text(f"angle_deg,gain_dbi\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_pattern(tmp_path / "p.csv")


def test_the_nearest_setting_decides_between_a_table_and_a_formula():
    table, formula = Transmitter(pattern_file="p.csv"), Transmitter(pattern="s672")
    assert table.changed_by(formula).pattern_file is None
    assert formula.changed_by(table).pattern_file is not None
    assert table.changed_by(Transmitter(power_dbw=1)).pattern_file is not None


@pytest.mark.parametrize("dish_m", [0.1, 2])
def test_s672_never_rises_away_from_the_axis_or_falls_under_0_dbi(dish_m):
    gains = gain_dbi(np.linspace(0, 180, 20_000), pattern="s672", s672_side_lobe_db=-30, dish_m=dish_m)
    assert np.diff(gains).max() < 0.1
    assert gains.min() == 0


def test_a_table_that_peaks_at_0_must_say_that_it_is_in_dbi(tmp_path):
    path = tmp_path / "pattern.csv"
    path.write_text("Theta,Gain (dB)\n0,0\n5,-20\n")
    with pytest.raises(InputError, match="relative to the peak"):
        read_pattern(path)
    path.write_text("Theta,Gain (dBi)\n0,0\n180,0\n")
    assert read_pattern(path) == ((0, 0), (180, 0))
