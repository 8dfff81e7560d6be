"""What a disk may hold after a power loss, from the changes that faults.c has listed.

A file's bytes are safe once it is synced, and the names once the folder is. Of the changes since
then, any sectors may have reached the disk, in any order.
"""

import itertools
import struct
from dataclasses import dataclass, field
from pathlib import Path

WROTE, RESIZED, SYNCED, RENAMED, REMOVED = range(5)
_HEAD, _SECTOR = struct.Struct("<4q"), 512


def changes_in(trace):
    """Each one's end in the trace, its kind, its file's name, an offset and data."""
    content, at = trace.read_bytes(), 0
    while at < len(content):
        kind, offset, name_size, size = _HEAD.unpack_from(content, at)
        start = at + _HEAD.size + name_size
        name, at = Path(content[at + _HEAD.size : start].decode()).name, start + size
        yield at, kind, name, offset, content[start:at]


def _apply(content, offset, data):
    """Without data, it resizes."""
    if data is None:
        del content[offset:]
    content += bytes(max(0, offset - len(content)))
    content[offset : offset + len(data or b"")] = data or b""


@dataclass(eq=False)
class _File:
    synced: bytearray = field(default_factory=bytearray)
    unsynced: list = field(default_factory=list)

    def after_a_loss(self, random, share):
        content, pieces = self.synced.copy(), []
        for offset, data in self.unsynced:
            if data is None or random.random() < 0.5:
                pieces.append((offset, data))
                continue
            step = _SECTOR * (1 + len(data) // (8 * _SECTOR))
            cuts = [0, *range(step - offset % _SECTOR, len(data), step), len(data)]
            pieces += [(offset + a, data[a:b]) for a, b in itertools.pairwise(cuts)]
        for index in random.permutation(len(pieces)):
            if random.random() < share:
                _apply(content, *pieces[index])
        return content


class Disk:
    def __init__(self, folder):
        self._folder = folder.name
        self._names = {path.name: _File(bytearray(path.read_bytes())) for path in folder.iterdir()}
        self._synced_names, self._unsynced_names = dict(self._names), []

    def change(self, kind, name, offset, data):
        if name == self._folder:
            self._synced_names, self._unsynced_names = dict(self._names), []
            return
        if name not in self._names:
            self._name({name: _File()})
        file = self._names[name]
        if kind in (WROTE, RESIZED):
            file.unsynced.append((offset, data if kind == WROTE else None))
        elif kind == SYNCED:
            for change in file.unsynced:
                _apply(file.synced, *change)
            file.unsynced = []
        else:
            self._name({name: None} | ({Path(data.decode()).name: file} if data else {}))

    def _name(self, names):
        self._unsynced_names.append(names)
        self._names = {name: file for name, file in (self._names | names).items() if file}

    def lose_power(self, target, random, share):
        """Fills the folder `target`. About `share` of what was not synced has arrived."""
        names = dict(self._synced_names)
        for change in self._unsynced_names:
            names |= change if random.random() < share else {}
        for old in target.iterdir():
            old.unlink()
        for name, file in names.items():
            if file:
                (target / name).write_bytes(file.after_a_loss(random, share))
