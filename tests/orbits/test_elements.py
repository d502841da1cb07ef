import csv
import io
import json
import os
import re
import time
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sgp4.api import Satrec

from radioloom.errors import InputError
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.elements import parse_elements, read_elements
from radioloom.orbits.fleet import Sgp4Fleet
from radioloom.orbits.times import after, parse_time

EXAMPLE = ElementSet(
    12345, "TEST SAT", datetime(2025, 5, 22, 6), 15.2, 0.0012, 51.6, 120.5, 30.25, 300.125, 1.5e-4
)
KEYS = "NORAD_CAT_ID OBJECT_NAME EPOCH MEAN_MOTION ECCENTRICITY INCLINATION "
KEYS += "RA_OF_ASC_NODE ARG_OF_PERICENTER MEAN_ANOMALY BSTAR"


def with_checksum(line):
    return line + str(sum(int(c) if c.isdigit() else c == "-" for c in line) % 10)


def tle_lines(one):
    number = (
        f"{one.number:05}"
        if one.number < 100_000
        else "ABCDEFGHJKLMNPQRSTUVWXYZ"[one.number // 10_000 - 10] + str(one.number)[2:]
    )
    day = (one.epoch - datetime(one.epoch.year, 1, 1)) / timedelta(days=1) + 1
    digits, exponent = f"{abs(one.bstar):.4e}".replace(".", "").split("e")
    drag = f"{'-' if one.bstar < 0 else ' '}{digits}{int(exponent) + 1:+d}"
    angles = (
        one.inclination_deg,
        one.raan_deg,
        round(one.eccentricity * 1e7),
        one.argument_of_perigee_deg,
        one.mean_anomaly_deg,
    )
    return [
        with_checksum(f"1 {number}U 20001A   {one.epoch:%y}{day:012.8f}  .00000000  00000+0 {drag} 0  999"),
        with_checksum(
            "2 {} {:8.4f} {:8.4f} {:07} {:8.4f} {:8.4f} {:11.8f}   10".format(
                number, *angles, one.mean_motion_rev_day
            )
        ),
    ]


def written(sets, form, **changes):
    records = [
        dict(zip(KEYS.split(), one._replace(epoch=one.epoch.isoformat()), strict=True)) | changes
        for one in sets
    ]
    if form == "tle":
        return "".join("\n".join([one.name, *tle_lines(one), ""]) for one in sets)
    if form == "json":
        return json.dumps(records)
    if form == "kvn":
        return "".join(
            "CCSDS_OMM_VERS = 2.0\n" + "".join(f"{k} = {v}\n" for k, v in r.items()) for r in records
        )
    if form == "xml":
        messages = ("".join(f"<{k}>{v}</{k}>\n" for k, v in r.items()) for r in records)
        return (
            "<ndm>" + "".join(f"<omm><segment>{message}</segment></omm>" for message in messages) + "</ndm>"
        )
    text = io.StringIO()
    csv.writer(text).writerows([records[0].keys(), *(r.values() for r in records)])
    return text.getvalue()


def decimals(high, places):
    return st.integers(0, int(high * 10**places) - 1).map(lambda n: n / 10**places)


ELEMENT_SETS = st.builds(
    ElementSet,
    st.integers(0, 339_999),
    st.from_regex(r"[A-Z][A-Z0-9 ()/,-]{0,20}[A-Z)]", fullmatch=True),
    st.integers(0, 36_000 * 10**8).map(lambda n: datetime(1957, 10, 4) + timedelta(microseconds=n * 864)),
    st.integers(10**7, 17 * 10**8).map(lambda n: n / 1e8),
    decimals(1, 7),
    decimals(180, 4),
    *[decimals(360, 4)] * 3,
    st.builds(lambda m, e: float(f"{m}e{e}"), st.integers(-99999, 99999), st.integers(-9, -5)),
)
FORMS = ["tle", "csv", "json", "kvn", "xml"]


@given(st.lists(ELEMENT_SETS, min_size=1, max_size=3))
def test_every_format_gives_back_what_was_written(sets):
    for form in FORMS:
        assert parse_elements(written(sets, form), form) == sets


@given(ELEMENT_SETS)
def test_tle_columns_agree_with_sgp4s_parser(one):
    theirs, own = (
        Satrec.twoline2rv(*tle_lines(one)),
        parse_elements("\n".join(tle_lines(one)), "x")[0].satrec(),
    )
    assert theirs.satnum == one.number
    for key in ("no_kozai", "ecco", "inclo", "nodeo", "argpo", "mo", "bstar"):
        assert getattr(own, key) == pytest.approx(getattr(theirs, key), rel=1e-12)
    assert own.jdsatepoch - theirs.jdsatepoch + own.jdsatepochF - theirs.jdsatepochF == pytest.approx(
        0, abs=1e-10
    )


@given(ELEMENT_SETS, st.integers(0, 1), st.integers(0, 68), st.integers(1, 9))
def test_a_wrong_digit_in_a_tle_is_always_refused(one, which, column, change):
    lines = tle_lines(one)
    column = next(c % 69 for c in range(column, column + 69) if lines[which][c % 69].isdigit())
    lines[which] = (
        lines[which][:column] + str((int(lines[which][column]) + change) % 10) + lines[which][column + 1 :]
    )
    with pytest.raises(InputError, match=r"line \d"):
        parse_elements("\n".join(lines), "x")


@pytest.mark.parametrize("form", FORMS)
@given(st.integers(0, 500), st.integers(0, 30), st.text(max_size=4))
def test_damage_never_raises_anything_but_an_input_error(form, start, length, filler):
    text = written([EXAMPLE], form)
    start %= len(text)
    try:
        sets = parse_elements(text[:start] + filler + text[start + length :], "damaged")
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert np.isfinite([one[3:] for one in sets]).all()


ONE, TWO = tle_lines(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ONE}\n{TWO[:-1]}{(int(TWO[-1]) + 1) % 10}", "line 2: the checksum"),
        (
            f"{ONE}\n{tle_lines(EXAMPLE._replace(number=54321))[1]}",
            "line 2: this line is for satellite 54321",
        ),
        (re.sub(" +", " ", f"SAT\n{ONE}\n{TWO}"), "line 2: .* Spaces were lost"),
        (f"{ONE}\n{ONE}\n{TWO}", "line 1: this line 1 has no line 2"),
        (f"SAT\n{TWO}", "line 2: this line 2 has no line 1"),
        (f"{ONE}\n{TWO}\nCUT OFF", "line 3: no complete element set"),
        (f"{with_checksum(ONE[:62] + '4' + ONE[63:68])}\n{TWO}", "line 1: these are SGP4-XP"),
        ("<!DOCTYPE html>\n<html>404</html>", "line 1: this is a web page"),
        ("No GP data found", "line 1: 'No GP data found'"),
        ("\n", "holds no element sets"),
        ("[]", "holds no element sets"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><omm/>', "no DOCTYPE"),
        (written([EXAMPLE], "csv", EPOCH="01/02/2025 04:00"), "line 2: EPOCH .*year first"),
        (written([EXAMPLE], "csv", ECCENTRICITY="0012000"), "line 2: eccentricity is 12000"),
        (written([EXAMPLE], "csv", MEAN_MOTION="nan"), "line 2: MEAN_MOTION"),
        (written([EXAMPLE], "json", BSTAR=None), "record 1: no value for BSTAR"),
        (written([EXAMPLE], "kvn", MEAN_ELEMENT_THEORY="DSST"), "line 1: MEAN_ELEMENT_THEORY"),
        (written([EXAMPLE], "xml", TIME_SYSTEM="TAI"), "line 1: TIME_SYSTEM"),
        (written([EXAMPLE], "xml")[:-20], r"line \d+: .*XML"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_text_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_elements(text, "file")


@pytest.mark.parametrize(
    "text",
    [
        f"TEST SAT\n{ONE[:68]}\n{TWO[:68]}",
        f"0 TEST SAT\r\n\r\n{ONE}  \r\n{TWO}\r\n",
        f"My satellites\n\nTEST SAT\n  {ONE}\n  {TWO}",
        f"TEST SAT\n{ONE}\n{TWO}".replace(" ", "\N{NO-BREAK SPACE}"),
        "Exported elements\n\n"
        + written([EXAMPLE], "csv").replace(",", ";").replace(".", ",").replace("EPOCH", "Epoch"),
        written([EXAMPLE], "json", OBJECT_ID=""),
        written([EXAMPLE], "kvn", MEAN_MOTION="15.2 [rev/day]"),
        *(
            written([EXAMPLE], "csv", EPOCH=epoch)
            for epoch in (
                "2025-05-22T06:00:00Z",
                "2025-142T06:00:00",
                "2025/5/22 6:00",
                "2025-05-22T08:00:00+02:00",
                "22 May 2025 06:00:00.000",
            )
        ),
    ],
    ids=lambda text: text[:16],
)
def test_legal_spellings_give_the_same_elements(text):
    assert parse_elements(text, "file") == [EXAMPLE]


def test_nine_digit_numbers_propagate():
    [one] = parse_elements(written([EXAMPLE._replace(number=799_500_001)], "json"), "file")
    fleet = Sgp4Fleet.for_run([one], one.epoch, one.epoch)
    assert fleet.numbers == [799_500_001]
    assert 6800 < np.linalg.norm(fleet.teme(after(one.epoch, np.zeros(1))).position_km) < 6950


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be changed here")
def test_the_local_time_zone_plays_no_part(monkeypatch):
    def position_km():
        [one] = parse_elements(written([EXAMPLE], "csv"), "file")
        return Sgp4Fleet.for_run([one], one.epoch, one.epoch).fixed(
            after(parse_time("2025-05-22T07:00Z"), np.zeros(1))
        )[0]

    before = position_km()
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "TZ", "XXX-9")
        time.tzset()
        elsewhere = position_km()
    time.tzset()
    assert np.array_equal(before, elsewhere)


REFUSED = {
    "celestrak-404-page-saved-as.tle": "line 1: this is a web page",
    "alpha5-stk-handmade.tce": "line 1: the checksum is 0, but the line adds up to 7",
}


def test_every_real_file_loads_or_is_refused(orbit_data):
    paths = sorted((orbit_data / "formats").iterdir())
    assert len(paths) >= 23
    for path in paths:
        if path.name in REFUSED:
            with pytest.raises(InputError, match=REFUSED[path.name]):
                read_elements(path)
            continue
        text, sets = path.read_text(), read_elements(path)
        if lines := re.findall(r"^(1 .{67})\s+(2 .{67})", text, re.MULTILINE):
            theirs = [Satrec.twoline2rv(*pair) for pair in lines]
            assert [one.number for one in sets] == [record.satnum for record in theirs]
            own_km, their_km = (
                [r.sgp4_tsince(100)[1] for r in side] for side in ([s.satrec() for s in sets], theirs)
            )
            np.testing.assert_allclose(own_km, their_km, atol=1e-5)
        elif path.suffix == ".csv":
            assert [one.mean_anomaly_deg for one in sets] == [
                float(r["MEAN_ANOMALY"]) for r in csv.DictReader(text.splitlines())
            ]
        else:
            for key, column in (("NORAD_CAT_ID", 0), ("MEAN_ANOMALY", 8), ("BSTAR", 9)):
                assert [one[column] for one in sets] == [
                    float(v) for v in re.findall(rf'(?<!/){key}[ ":=>]+([-+.\deE]+)', text)
                ]


def test_alpha5_numbers_in_stks_file(orbit_data):
    lines = [
        line[:68] for line in (orbit_data / "formats" / "alpha5-stk-handmade.tce").read_text().splitlines()
    ]
    with pytest.raises(InputError, match="line 51: 'NotA5' is not a catalogue number"):
        parse_elements("\n".join(lines), "file")
    sets = parse_elements("\n".join(line for line in lines if "NotA5" not in line), "file")
    assert {100058, 110058, 270058, 291749} < {one.number for one in sets}


@pytest.mark.parametrize(
    ("names", "tolerance_km"),
    [
        (("stations-2024-05.csv", "stations-2024-05.json", "stations-2024-05.tle"), 1e-6),
        (("ccsds-example1.kvn", "ccsds-example2.kvn", "ccsds-example2.xml", "empty-object-id.kvn"), 0),
        (("orekit-example4.kvn", "orekit-example4.xml", "empty-object-id.xml"), 0),
        (("sgp4-sample_omm.csv", "sgp4-sample_omm.xml"), 0),
        # These messages carry more digits than a TLE has room for.
        (("omm-stations-2026-08.json", "3le-stations-2026-08.tle"), 0.005),
    ],
)
def test_one_satellite_has_one_orbit_in_every_format(orbit_data, names, tolerance_km):
    first, *others = (
        {one.number: one for one in read_elements(orbit_data / "formats" / name)} for name in names
    )
    for other in others:
        for number, one in other.items():
            day, fraction = one.satrec().jdsatepoch, one.satrec().jdsatepochF + 0.25
            own_km, first_km = (each.satrec().sgp4(day, fraction)[1] for each in (one, first[number]))
            assert np.linalg.norm(np.subtract(own_km, first_km)) <= tolerance_km


@pytest.mark.parametrize(
    "text",
    ["22 May 2025 04:30:00.000 UTCG", "20250522T043000Z", "2025/5/22 4:30 GMT", "2025-05-21 23:30:00 -05:00"],
)
def test_spellings_of_one_time(text):
    assert parse_time(text) == datetime(2025, 5, 22, 4, 30)


@pytest.mark.parametrize(
    "text",
    ["2025-05-22 04.30", "2025-05-22T04:30.5", "2025-05-22 4:30 PM", "2025-05-22 04:30 EST", "5/6/2025"],
)
def test_times_that_could_be_misread_are_refused(text):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(text)
