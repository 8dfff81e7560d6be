"""The little that differs between a test on the CPU and on CUDA."""

import contextlib
import functools

import numpy as np


@functools.cache
def primary_context():
    from pycuda import driver

    driver.init()
    return driver.Device(0).retain_primary_context()


class Backend:
    device = "cpu"

    def array(self, values):
        return np.array(values)

    def get(self, array):
        return np.array(array)

    def stream(self):
        return None

    def in_this_thread(self):
        return contextlib.nullcontext()

    def assign(self, target, source, stream=None):
        target[...] = source

    def strided(self, values):
        """The same values, with gaps, and with the axes in reverse order in memory."""
        spread = np.zeros([2 * size for size in reversed(values.shape)], values.dtype).T
        view = spread[(slice(None, None, 2),) * values.ndim]
        view[...] = values
        return self._view(spread, view)

    def _view(self, whole, view):
        return view


class Exported:
    """An array of no library, known only by the protocol."""

    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


class CudaBackend(Backend):
    device = "cuda"

    def array(self, values):
        from pycuda import driver, gpuarray

        values = np.array(values, order="C")
        array = gpuarray.GPUArray(values.shape, values.dtype)
        if values.size:
            driver.memcpy_htod(array.gpudata, values.reshape(-1).view(np.uint8))
            driver.Context.synchronize()
        return array

    def get(self, array):
        from pycuda import driver

        driver.Context.synchronize()
        return array.get()

    def stream(self):
        from pycuda import driver

        return driver.Stream(1)  # non-blocking: nothing orders it with other streams by itself

    @contextlib.contextmanager
    def in_this_thread(self):
        """PyCUDA launches only where it has made the context current itself."""
        from pycuda import driver

        with contextlib.ExitStack() as stack:
            if not driver.Context.get_current():
                primary_context().push()
                stack.callback(driver.Context.pop)
            yield

    def assign(self, target, source, stream=None):
        from pycuda import driver

        driver.memcpy_dtod_async(target.ptr, source.ptr, source.nbytes, stream)

    def _view(self, whole, view):
        return Exported(self.array(whole.T), shape=view.shape, strides=view.strides)
