"""A checkpoint's state as bytes: a line of JSON, and then the bytes of its arrays."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpulog.format.spec import dtype_from_json, dtype_to_json

_DEEPEST = 200

# Gives a NumPy array, a dict or a plain value for anything else. The text says where that lies.
Convert = Callable[[str, Any], Any]


class _Packer:
    def __init__(self, convert: Convert) -> None:
        self._convert, self._size = convert, 0
        self.pieces: list[np.ndarray] = []

    def _place(self, data: np.ndarray) -> list[int]:
        self.pieces.append(data)
        self._size += len(data)
        return [self._size - len(data), self._size]

    def _array(self, values: np.ndarray) -> list[Any]:
        data = np.frombuffer(np.ascontiguousarray(values).reshape(-1), np.uint8)
        return [dtype_to_json(values.dtype), values.shape, *self._place(data)]

    def pack(self, where: str, value: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            raise ValueError(f"{where[:80]}... is nested more than {_DEEPEST} deep")
        if value is None or type(value) in (bool, float, str):
            return value
        if type(value) is int:
            return value if value.bit_length() <= 64 else {"int": hex(value)}
        if type(value) is bytes:
            return {"bytes": self._place(np.frombuffer(value, np.uint8))}
        if isinstance(value, list | tuple):
            items = [self.pack(where, item, depth + 1) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            for key in value:
                if not isinstance(key, str):
                    raise TypeError(f"{where}: the keys of a dict must be strings, not {key!r}")
            pairs = value.items()
            return {"dict": {k: self.pack(f"{where}[{k!r}]", v, depth + 1) for k, v in pairs}}
        if not isinstance(converted := self._convert(where, value), np.ndarray):
            return self.pack(where, converted, depth)
        return {"scalar" if np.isscalar(value) else "array": self._array(converted)}


def pack_state(state: Mapping[str, Any], convert: Convert) -> list[np.ndarray]:
    """In pieces, which may be views of the state's own arrays."""
    packer = _Packer(convert)
    line = json.dumps(packer.pack("state", state)).encode() + b"\n"
    return [np.frombuffer(line, np.uint8), *packer.pieces]


def unpack_state(packed: bytes) -> dict[str, Any]:
    end = packed.index(b"\n") + 1
    data = memoryview(packed)[end:]

    def array(description: Any, shape: list[int], first: int, last: int) -> np.ndarray:
        return np.frombuffer(data[first:last], dtype_from_json(description)).reshape(shape).copy()

    def unpack(value: Any) -> Any:
        match value:
            case [*items]:
                return list(map(unpack, items))
            case {"dict": items}:
                return dict(zip(items, map(unpack, items.values()), strict=True))
            case {"tuple": items}:
                return tuple(map(unpack, items))
            case {"int": digits}:
                return int(digits, 16)
            case {"bytes": [first, last]}:
                return bytes(data[first:last])
            case {"array": about}:
                return array(*about)
            case {"scalar": about}:
                return array(*about)[()]
        return value

    return unpack(json.loads(packed[:end]))
