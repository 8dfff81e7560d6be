"""Includes go one way, and only native/python includes Python."""

import graphlib
import re
from collections.abc import Iterator
from pathlib import Path

# A file may include those of its own folder and of the folders before it.
ORDER = [
    "kernels/models",
    "kernels/device",
    "native/simd",
    "native/plugin",
    "native/fuzz",
    "native/buffer",
    "native/disk",
    "native/gpu",
    "native/append",
    "native/c",
    "native/tests",
    "native/python",
]
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.M)
_PYTHON = re.compile(r"(^|/)(Python\.h$|nanobind/|numpy/|python3)")


def _find(name: str, includer: Path, root: Path) -> Path | None:
    """As the compiler does. None for a header that is not the project's."""
    for folder in (includer.parent, root / "native", root / "kernels"):
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(root)
    return None


def _folder_of(path: Path) -> str:
    return "/".join(path.parts[:2])


def include_faults(root: Path) -> Iterator[str]:
    needs: dict[Path, set[Path]] = {}  # a header and its source file count as one
    for file in sorted([*root.glob("native/**/*.*"), *root.glob("kernels/**/*.*")]):
        path = file.relative_to(root)
        folder, unit = _folder_of(path), path.with_suffix("")
        if folder not in ORDER:
            yield f"{path}: its folder has no place in the order of tools/lint/includes.py"
            continue
        allowed = ORDER[: ORDER.index(folder) + 1]
        for name in _INCLUDE.findall(file.read_text()):
            if _PYTHON.search(name) and folder != "native/python":
                yield f"{path} includes {name}, but only native/python may include Python"
            if header := _find(name, file, root):
                if _folder_of(header) not in allowed:
                    yield f"{path} includes {header}, against the order of the folders"
                needs.setdefault(unit, set()).update({header.with_suffix("")} - {unit})
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {' > '.join(map(str, reversed(error.args[1])))}"
