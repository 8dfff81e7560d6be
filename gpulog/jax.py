"""A `jax.lax.scan` that records its outputs, and so needs no memory for them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from gpulog.errors import import_extra, whole_number
from gpulog.logger.logger import Logger, recorder_of
from gpulog.logger.names import clean_name
from gpulog.logger.variables import extend_together

jax = import_extra("jax", "jax")

__all__ = ["scan"]

_PIECE_BYTES = 8 << 20  # of outputs, by default


def _length_of(xs: Any, length: int | None) -> int:
    if not all(getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(xs)):
        raise TypeError("xs must hold arrays with a row for each step; for a count, give length=")
    lengths = {len(leaf) for leaf in jax.tree.leaves(xs)}
    if length is not None:
        lengths.add(whole_number("length", length, 0))
    if len(lengths) != 1:
        found = " and ".join(map(str, sorted(lengths))) or "none"
        raise ValueError(f"scan needs one length from xs and length, but they give {found}")
    return lengths.pop()


def _outputs_of(step: Callable[..., Any], carry: Any, xs: Any) -> Mapping[str, Any]:
    """The shape and dtype of each."""
    one = jax.tree.map(lambda leaf: leaf[:1], xs)
    outputs = jax.eval_shape(lambda *given: jax.lax.scan(step, *given, length=1), carry, one)[1]
    if not isinstance(outputs, Mapping) or not all(hasattr(v, "shape") for v in outputs.values()):
        raise TypeError("step must return (carry, {name: row}), with an array for each row")
    return outputs


def _even_piece(length: int, most: int) -> int:
    """One that divides the length, if any is near: a shorter last piece is compiled apart."""
    return next((size for size in range(most, most // 2, -1) if length % size == 0), most)


def scan(
    log: Logger,
    step: Callable[[Any, Any], tuple[Any, Mapping[str, Any]]],
    carry: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    chunk: int | None = None,
) -> Any:
    """Runs `jax.lax.scan`, logs its outputs, and returns the last carry.

    `step` returns `(carry, {name: row})`, for arrays that `log` has. `carry`, `xs` and `length` are
    as in JAX. The scan runs in pieces of `chunk` steps, by default about 8 MB, and one piece is
    recorded while the next is computed.

        def step(V, current):
            V = V + 0.01 * (current - V)
            return V, {"lamina/V": V}

        V = gpulog.jax.scan(log, step, V, currents)
    """
    recorder, length = recorder_of(log), _length_of(xs, length)
    chunk = None if chunk is None else whole_number("chunk", chunk, 1)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((carry, xs))):
        raise TypeError("scan records as it goes, so it cannot be used inside jit, grad or vmap")
    if not length:
        return carry
    outputs = _outputs_of(step, carry, xs)
    arrays = {name: recorder.fixed_size_array(clean_name(name), "scan") for name in outputs}
    row_bytes = sum(math.prod(row.shape) * row.dtype.itemsize for row in outputs.values())
    chunk = chunk or _even_piece(length, max(1, min(length, _PIECE_BYTES // max(1, row_bytes))))
    computed: Mapping[str, Any] = {}
    for first in range(0, length, chunk):
        own = jax.tree.map(lambda leaf, first=first: leaf[first : first + chunk], xs)
        carry, rows = jax.lax.scan(step, carry, own, length=min(chunk, length - first))
        extend_together({arrays[name]: computed[name] for name in computed}, length)
        computed = rows
    extend_together({arrays[name]: computed[name] for name in computed}, length)
    return carry
