// What all parts of the native module need of Python.
#pragma once
#include <nanobind/nanobind.h>

#include <cerrno>
#include <cstdint>

namespace nb = nanobind;
using namespace nb::literals;

// The bytes of a contiguous array. They stay where they are for as long as this lives.
class Bytes {
   public:
    explicit Bytes(nb::handle owner, bool writable = false) {
        if (PyObject_GetBuffer(owner.ptr(), &view, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE)) throw nb::python_error();
    }
    Bytes(const Bytes&) = delete;
    ~Bytes() { PyBuffer_Release(&view); }
    template <class T = char>
    T* data() const { return static_cast<T*>(view.buf); }
    int64_t size() const { return view.len; }

   private:
    Py_buffer view;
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
void bind_cuda_scope(nb::module_&);
