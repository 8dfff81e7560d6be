"""acquire-zarr takes each row as a frame one pixel high, and gathers the chunks itself."""

import math

import numpy as np
import tensorstore
from acquire_zarr import ArraySettings, Dimension, DimensionType, StreamSettings, ZarrStream
from streaming import check, columns, folder, height, timed_rows, width

# Shards of many chunks cost it less than a file for each chunk.
dimensions = [
    Dimension(name=name, kind=kind, array_size_px=size, chunk_size_px=chunk, shard_size_chunks=n)
    for name, kind, size, chunk, n in [
        ("t", DimensionType.TIME, 0, height, 16),
        ("y", DimensionType.SPACE, 1, 1, 1),
        ("x", DimensionType.SPACE, width, columns, math.ceil(width / columns)),
    ]
]
array = ArraySettings(output_key="V", data_type=np.float64, dimensions=dimensions)
stream = ZarrStream(StreamSettings(store_path=str(folder), arrays=[array]))
with timed_rows() as rows:
    for row in rows:
        stream.append(row[None, None])
    stream.close()

# It has no reader of its own.
place = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(folder / "V")}}
stored = tensorstore.open(place).result()
check(stored.shape[0], lambda step: stored[step].read().result())
