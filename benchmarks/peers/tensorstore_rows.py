"""TensorStore has no append: it is given whole rows of chunks, and writes in the background."""

import numpy as np
import tensorstore
from streaming import check, columns, folder, height, steps, timed_rows, width

IN_FLIGHT = 4  # rows of chunks

place = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(folder)}}
array = tensorstore.open(
    place,
    create=True,
    dtype=tensorstore.float64,
    shape=(steps, width),
    chunk_layout=tensorstore.ChunkLayout(chunk_shape=(height, columns)),
    context=tensorstore.Context({"file_io_sync": False}),  # one sync at the end, like the others
).result()
blocks, writes = np.ones((IN_FLIGHT, height, width)), {}
with timed_rows() as rows:
    for step, row in enumerate(rows):
        turn, filled = step // height % IN_FLIGHT, step % height + 1
        if turn in writes:
            writes.pop(turn).result()
        blocks[turn, filled - 1] = row
        if filled == height or step == steps - 1:
            writes[turn] = array[step + 1 - filled : step + 1].write(
                blocks[turn, :filled], can_reference_source_data_indefinitely=True
            )
    for write in writes.values():
        write.result()

stored = tensorstore.open(place).result()
check(stored.shape[0], lambda step: stored[step].read().result())
