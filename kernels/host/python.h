// What all parts of the native module need of Python.
#pragma once
#include <nanobind/nanobind.h>

#include <cerrno>
#include <cstdint>

namespace nb = nanobind;
using namespace nb::literals;

// The bytes of an array, which must be contiguous unless the flags say otherwise.
// They stay where they are for as long as this lives.
class View {
   public:
    explicit View(nb::handle owner, int flags = PyBUF_SIMPLE) {
        if (PyObject_GetBuffer(owner.ptr(), &view, flags)) throw nb::python_error();
    }
    View(const View&) = delete;
    ~View() { PyBuffer_Release(&view); }
    template <class T = char>
    T* data() const { return static_cast<T*>(view.buf); }
    int64_t size() const { return view.len; }

   private:
    Py_buffer view;
};

// How a numpy.ndarray begins, in NumPy 1 and 2. Asking for a view would take longer than a short row's copy.
struct NumpyArray {
    PyObject_HEAD
    char* data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;

    static const NumpyArray& of(nb::handle array) { return *reinterpret_cast<NumpyArray*>(array.ptr()); }
};

[[noreturn]] inline void raise_os_error(int code) {
    errno = code;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
}

inline void require(bool condition, const char* otherwise) {
    if (!condition) throw nb::value_error(otherwise);
}

void bind_kernels(nb::module_&);
void bind_shared_buffer(nb::module_&);
void bind_buffer_reader(nb::module_&);
void bind_chunk_writer(nb::module_&);
void bind_cuda(nb::module_&);
void bind_dlpack(nb::module_&);
void bind_device_buffer(nb::module_&);
void bind_appender(nb::module_&);
void bind_probe(nb::module_&);
