import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

from radioloom.errors import InputError
from radioloom.pipeline.store import Field, create_store, open_store, pack_db

FIELDS = {"power_db": Field(("time", "x"), (3, 4), (1, 4), (2, 4), "dB", "power")}


def write(path, value=1.0):
    with create_store(path, "spectrum", xr.Dataset(), FIELDS) as draft:
        draft.write("power_db", (0,), np.full((3, 4), value))


@given(st.lists(st.floats(-327, 327, width=32), min_size=1))
def test_packing_keeps_a_hundredth_of_a_decibel(values):
    assert np.abs(pack_db(np.array(values)) / 100 - values).max() < 0.00505


def test_extremes_are_clipped_and_what_is_missing_is_nan(tmp_path):
    with create_store(tmp_path / "s", "spectrum", xr.Dataset(), FIELDS) as draft:
        draft.write("power_db", (2,), np.array([[400, -np.inf, np.nan, 0]]))
    read = xr.open_zarr(tmp_path / "s")["power_db"]
    np.testing.assert_allclose(read[2], [327.67, -327.67, np.nan, 0])
    assert read[:2].isnull().all()


def test_a_failed_run_leaves_the_old_store_and_nothing_else(tmp_path):
    write(tmp_path / "s")
    with (
        pytest.raises(ValueError, match="whole shards"),
        create_store(tmp_path / "s", "spectrum", xr.Dataset(), FIELDS) as draft,
    ):
        with pytest.raises(InputError, match="unfinished"):
            open_store(draft.path)
        draft.write("power_db", (1,), np.zeros((1, 4)))
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    assert open_store(tmp_path / "s")["power_db"][0, 0] == 1


def test_a_damaged_or_missing_shard_is_never_read_as_data(tmp_path):
    write(tmp_path / "s")
    shard = tmp_path / "s" / "power_db" / "c" / "1" / "0"
    content = bytearray(shard.read_bytes())
    content[18] ^= 1
    shard.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        open_store(tmp_path / "s")["power_db"].load()
    shard.unlink()
    with pytest.raises(InputError, match="is missing"):
        open_store(tmp_path / "s")


def test_a_store_with_a_variable_that_a_user_added_is_kept(tmp_path):
    write(tmp_path / "s")
    zarr.open_group(tmp_path / "s", use_consolidated=False).create_array("mine", data=np.ones(3))
    with pytest.raises(InputError, match="something other than a radioloom store"):
        write(tmp_path / "s")


def test_only_a_store_is_replaced(tmp_path):
    write(tmp_path / "s")
    write(tmp_path / "s", 2.0)
    assert open_store(tmp_path / "s", "spectrum")["power_db"][0, 0] == 2
    with pytest.raises(InputError, match="needs a beam_maps store"):
        open_store(tmp_path / "s", "beam_maps")

    (tmp_path / "s" / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "s", tmp_path / "s" / "notes.txt"):
        with pytest.raises(InputError, match="something other than a radioloom store"):
            write(target)
    assert (tmp_path / "s" / "notes.txt").read_text() == "mine"
