"""The cache of compiled kernels, which the CPU's libraries and CUDA's binaries share."""

import os

import pytest
from support import python

from gpulog.cache import cached

BINARY = bytes(range(256)) * 4
DAMAGES = {
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[: len(stored) // 3],
    "one byte short": lambda stored: stored[:-1],
    "a flipped bit": lambda stored: stored[:9] + bytes([stored[9] ^ 1]) + stored[10:],
    "zeros": lambda stored: bytes(len(stored)),
    "of an older release": lambda stored: BINARY,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_built_again_once(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds = []

    def build():
        builds.append(1)
        return BINARY

    cached("source", ".cubin", build)
    (file,) = (tmp_path / "gpulog").iterdir()
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert [cached("source", ".cubin", build) for _ in range(2)] == [BINARY] * 2
    assert len(builds) == 2
    assert list((tmp_path / "gpulog").iterdir()) == [file]


RUN = """
    import sys, gpulog
    cells = gpulog.load_model(sys.argv[1])(1, 1e-4, device="cuda")
    cells.run(3, 2.0)
    print(cells["V"][0])
"""


@pytest.mark.cuda_in_children
def test_a_cut_library_and_a_cut_cuda_binary_are_compiled_again(cuda, tmp_path):
    (header := tmp_path / "sum.h").write_text(
        'MODEL(Sum) { INPUT(""); STATE(V, "", 0);'
        "INLINE real advance(real I) { V += I; return 0; } };"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    assert python(RUN, header, env=environment).stdout == "6.0\n"
    files = list((tmp_path / "gpulog").iterdir())
    assert sorted(file.suffix for file in files) == [".cubin", ".so"]
    for file in files:
        os.truncate(file, file.stat().st_size // 3)
    assert python(RUN, header, env=environment).stdout == "6.0\n"
