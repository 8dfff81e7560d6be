"""A recording that another tool has stored in its own way reads as before."""

import shutil
import subprocess
import sys
import warnings
from unittest import mock

import everything
import h5py
import numpy as np
import pytest
from everything import EXPECTED, V, answers
from support import logger, ramp, read, read_stock
from tables.scripts import ptrepack

import gpulog

equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return everything.write(tmp_path_factory.mktemp("whole") / "run.h5")


def with_ptrepack(*options):
    def repack(source, target):
        arguments = ["ptrepack", *options, f"{source}:/", f"{target}:/"]
        with mock.patch.object(sys, "argv", arguments), warnings.catch_warnings(action="ignore"):
            ptrepack.main()

    return repack


def with_h5repack(*options):
    def repack(source, target):
        if not shutil.which("h5repack"):
            pytest.skip("there is no h5repack")
        subprocess.run(["h5repack", *options, source, target], check=True)

    return repack


def with_h5py(**options):
    """Writes each dataset's values anew."""

    def repack(source, target):
        def copy(name, item):
            if isinstance(item, h5py.Dataset):
                new.create_dataset(name, data=item[...], **options)

        with h5py.File(source) as old, h5py.File(target, "w") as new:
            old.visititems(copy)

    return repack


def copy_objects(source, target):
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        for name in old:
            old.copy(name, new)


TOOLS = {
    "ptrepack": with_ptrepack(),
    "ptrepack zlib": with_ptrepack("--complevel=5", "--complib=zlib", "--chunkshape=auto"),
    "ptrepack blosc": with_ptrepack("--complevel=1", "--complib=blosc:lz4", "--fletcher32=1"),
    "ptrepack blosc2": with_ptrepack("--complevel=5", "--complib=blosc2"),
    "ptrepack same": with_ptrepack("--keep-source-filters"),
    "h5repack": with_h5repack(),
    "h5repack gzip": with_h5repack("-m", "1", "-f", "GZIP=6"),
    "h5repack contiguous": with_h5repack("-f", "NONE", "-l", "CONTI"),
    "h5repack latest": with_h5repack("--latest", "-l", "lpu/V:CHUNK=3x1"),
    "h5py contiguous": with_h5py(),
    "h5py lzf": with_h5py(compression="lzf", chunks=True),
    "h5py checksums": with_h5py(fletcher32=True),
    "h5py copy": copy_objects,
}


def continue_v(path):
    with logger(path, mode="a") as log:
        everything.create_v(log).extend(ramp(10, 2, first=len(V)))
    equal(read(path, "lpu/V"), ramp(28, 2)[1::2])


@pytest.mark.parametrize("tool", TOOLS)
def test_it_reads_as_before_and_is_continued_rightly_or_not_at_all(whole, path, tool):
    TOOLS[tool](whole, path)
    with gpulog.open(path) as recording:
        assert answers(recording) == EXPECTED
        assert recording.check() == [] and answers(recording) == EXPECTED
    before = path.read_bytes()
    try:
        continue_v(path)
    except ValueError as error:
        assert "gpulog merge" in str(error) and path.read_bytes() == before


def test_a_merge_makes_a_copy_that_can_be_continued(whole, path, tmp_path):
    TOOLS["ptrepack zlib"](whole, path)
    assert gpulog.recover(path) == path
    with pytest.raises(ValueError, match="another tool has repacked"):
        gpulog.recover(path, tmp_path / "recovered.h5")
    with gpulog.open(merged := gpulog.merge([path], tmp_path / "new.h5")) as recording:
        assert answers(recording) == EXPECTED
    with logger(merged, mode="a") as log:
        log.create_array("lpu/V", 2, ids=[7, 450], units="mV", every=2).extend(-V[:2])
    equal(read(merged, "lpu/V"), [*V[1::2], -V[1]])


def test_reading_blosc_through_hdf5_leaves_gpulog_able_to_write_it(whole, path, tmp_path):
    TOOLS["ptrepack blosc"](whole, path)
    with pytest.raises(ValueError, match="repacked"):
        continue_v(path)  # in the writer's process
    equal(read(path, "lpu/V"), V[1::2])  # and in this one, where the merge writes
    packed = everything.write(tmp_path / "packed.h5", compression="lz4")
    equal(read_stock(gpulog.merge([packed], tmp_path / "merged.h5"), "lpu/V"), V[1::2])


def test_a_copy_whose_marker_lies_far_back_is_still_known_as_a_recording(whole, path):
    with h5py.File(whole) as old, h5py.File(path, "w") as new:
        new["notes"] = np.ones(5000)
        for name in old:
            old.copy(name, new)
    equal(read(path, "lpu/V"), V[1::2])
    with pytest.raises(ValueError, match="another tool has repacked"):
        continue_v(path)


def test_an_array_that_was_removed_to_save_space_is_no_damage(whole, path, tmp_path):
    with h5py.File(smaller := shutil.copy(whole, tmp_path / "smaller.h5"), "r+") as file:
        del file["lpu/on"]
    TOOLS["ptrepack zlib"](smaller, path)
    with gpulog.open(path) as recording:
        assert "lpu/on" not in recording and len(recording.trials) == 3 and not recording.check()


def test_scalars_and_empty_arrays(path, tmp_path):
    with logger(source := tmp_path / "source.h5") as log:
        log.write("fixed", {"count": 3, "name": "é", "on": True, "none": np.empty((0, 2))})
        log.create_array("empty", 2)
    TOOLS["ptrepack zlib"](source, path)
    with gpulog.open(path) as recording:
        fixed = {name: array[...].tolist() for name, array in recording["fixed"].items()}
        assert fixed == {"count": 3, "name": "é", "on": True, "none": []}
        assert recording["empty"][:].shape == (0, 2) and not recording.check()


def test_a_virtual_merge_whose_values_were_copied_needs_its_parts_no_more(whole, path, tmp_path):
    part = shutil.copy(whole, tmp_path / "part.h5")
    with_h5py()(gpulog.merge([part], tmp_path / "joined.h5", virtual=True), path)
    part.unlink()
    with gpulog.open(path) as recording:
        assert answers(recording) == EXPECTED


def test_a_chunk_that_a_copy_lacks_is_not_read_as_zeros(whole, path):
    with h5py.File(shutil.copy(whole, path), "r+") as file:
        del file["lpu/V"]
        file.create_dataset("lpu/V", (9, 2), float, chunks=(3, 2))[:3] = V[1:6:2]
    with pytest.raises(OSError, match="lpu/V is damaged"):
        read(path, "lpu/V")
