import doctest
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radioloom.scenes import settings, tags, tiles


@pytest.mark.parametrize(
    ("text", "metres"),
    [
        ("12.13 m", 12.13),
        ("150m", 150),
        ("12+roof", 12),
        ("237;16", 237),
        (" 7,5 M ", 7.5),
        ("~20", 20),
        ("10-12", 12),
        ("30-40 ft", 12.192),
        ("1,454 ft", 443.1792),
        ("11'4\"", 3.4544),
        ("11' 4''", 3.4544),
        ("11 ft 4 in", 3.4544),
        ("350 cm", 3.5),
        ("0.1 km", 100),
    ],
)
def test_heights_as_mappers_write_them(text, metres):
    assert tags.parse_length_m(text) == pytest.approx(metres)


@pytest.mark.parametrize(
    "text", ["", "-1.0", "tall", "nan", "inf", "1e9", "99999", "3 floors", "12 34", "1.2.3"]
)
def test_what_is_not_a_height_counts_as_absent(text):
    assert math.isnan(tags.parse_length_m(text))


@pytest.mark.parametrize(
    ("text", "levels"), [("7;5", 7), ("12,21", 21), (".5", 0.5), ("4.0", 4), ("3-4", 4), ("2,5", 2.5)]
)
def test_levels_as_mappers_write_them(text, levels):
    assert tags.parse_levels(text) == levels


@given(
    st.decimals("0.01", "999", places=2),
    st.sampled_from(
        [("", 1), ("m", 1), ("Metres", 1), ("ft", 0.3048), ("'", 0.3048), ("FEET", 0.3048), ("cm", 0.01)]
    ),
    st.sampled_from(["", " ", "\N{NO-BREAK SPACE}"]),
    st.sampled_from(".,"),
)
def test_any_unit_and_spelling_gives_the_same_length(number, unit, space, point):
    text = f"{space}{number:.2f}{space}{unit[0]}{space}".replace(".", point)
    assert tags.parse_length_m(text) == pytest.approx(float(number) * unit[1])


@given(st.lists(st.integers(1, 200), min_size=1, max_size=5))
def test_a_list_gives_its_highest_value(values):
    text = "; ".join(map(str, values))
    assert tags.parse_length_m(text) == tags.parse_levels(text) == max(values)


@given(st.text() | st.text("0123456789.,;-+'\" mft²٣"))
def test_no_text_raises_or_gives_an_absurd_value(text):
    for value in (tags.parse_length_m(text), tags.parse_levels(text)):
        assert math.isnan(value) or 0 <= value <= tags.MAX_HEIGHT_M
    assert tags.parse_material(text) in (None, *settings.BuildingMaterial.__args__)


def test_materials():
    texts = ["Brick", "plastic;sandstone", "reinforced concrete", "steel", "vinyl"]
    assert list(map(tags.parse_material, texts)) == ["brick", "marble", "concrete", "metal", None]


@pytest.mark.parametrize("module", [settings, tags, tiles])
def test_examples_in_docstrings(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
