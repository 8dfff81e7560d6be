"""The checks of tools/lint must find a planted fault."""

from types import SimpleNamespace

import pytest

from gpulog import native
from tools.lint.includes import include_faults
from tools.lint.stub import stub_faults

TREE = {
    "kernels/device/clock.h": "#include <stdint.h>",
    "native/buffer/arena.h": '#include "device/clock.h"',
    "native/buffer/pool.h": '#include "buffer/arena.h"',
    "native/buffer/pool.cpp": '#include "buffer/pool.h"',
    "native/python/module.h": '#include <nanobind/nanobind.h>\n#include "buffer/pool.h"',
}
STUB = "def shuffle(source: object, target: object, itemsize: int, /) -> None: ...\nPAGE: int\n"


def plant(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("native/buffer/new.cpp", '#include "python/module.h"', "against the order"),
        ("native/buffer/new.cpp", '#include "../python/module.h"', "against the order"),
        ("kernels/device/new.cu", "#include <buffer/pool.h>", "against the order"),
        ("native/gpu/new.cpp", "#include <Python.h>", "only native/python"),
        ("native/gpu/new.h", "#include <nanobind/stl/string.h>", "only native/python"),
        ("native/buffer/arena.cpp", '#include "pool.h"', "include each other"),
        ("native/other/new.h", "", "has no place"),
    ],
)
def test_a_wrong_include(tmp_path, name, text, message):
    plant(tmp_path, TREE)
    assert not list(include_faults(tmp_path))
    plant(tmp_path, {name: text})
    (fault,) = include_faults(tmp_path)
    assert message in fault


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("PAGE: int", "", "lacks native.PAGE"),
        ("PAGE: int", "PAGE: int\nGONE: int", "only the stub has native.GONE"),
        ("PAGE: int", "def PAGE() -> int: ...", "a function in only one"),
        ("target: object, ", "", "differs"),
        ("itemsize: int", "itemsize: str", "differs"),
        ("itemsize: int", "itemsize: int = 8", "differs"),
        (", /", "", "differs"),
        ("None", "int", "differs"),
    ],
)
def test_a_stub_that_differs_from_the_module(old, new, message):
    module = SimpleNamespace(__name__="native", shuffle=native.shuffle, PAGE=native.PAGE)
    assert not list(stub_faults(STUB, module))
    (fault,) = stub_faults(STUB.replace(old, new), module)
    assert message in fault


def test_a_warning_in_the_header_of_a_file_that_has_passed(tmp_path):
    pytest.importorskip("nanobind")
    from tools.lint.compiler_warnings import compiler_warnings

    unused = "inline void f(int unused) {}"
    source = '#include "buffer/a.h"\n#include "models/m.h"'
    plant(tmp_path, {"native/buffer/a.cpp": source, "native/buffer/a.h": ""})
    plant(tmp_path, {"kernels/models/m.h": unused.replace("f(", "g(")})
    arguments = tmp_path, [tmp_path / "native/buffer/a.cpp"], tmp_path / "passes"
    assert not compiler_warnings(*arguments)
    plant(tmp_path, {"native/buffer/a.h": unused})
    for _ in range(2):
        assert "unused-parameter" in compiler_warnings(*arguments)[0]
