"""Shows gpulog's device memory as PyCUDA arrays."""

import functools
from typing import Any

from gpulog.cuda.arrays import DeviceArray
from gpulog.errors import import_extra


@functools.cache
def _pointer_class() -> type:
    driver = import_extra("pycuda.driver", "cuda")

    class Pointer(driver.PointerHolderBase):  # type: ignore[name-defined]
        """Unlike a plain int, PyCUDA takes this wherever it takes an allocation of its own."""

        def __init__(self, array: DeviceArray) -> None:
            super().__init__()
            self._array = array

        def get_pointer(self) -> int:
            return self._array.pointer

        __int__ = __index__ = get_pointer
        gpudata = property(get_pointer)  # where a kernel call looks for the address

    return Pointer


def as_gpuarray(array: DeviceArray) -> Any:
    gpuarray = import_extra("pycuda.gpuarray", "cuda")
    return gpuarray.GPUArray(array.shape, array.dtype, gpudata=_pointer_class()(array))
