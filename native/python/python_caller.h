// Python's side of buffer/caller.h.
#pragma once
#include "buffer/caller.h"
#include "python/bindings.h"

// A thread that holds the GIL. An array's object is a gpulog.logger.appenders.Appender.
class PythonCaller : public Caller {
public:
    void* let_others_run() override { return PyEval_SaveThread(); }
    void resume(void* state) noexcept override {
        PyEval_RestoreThread(static_cast<PyThreadState*>(state));
    }

    void hear_signals() override {
        if (PyErr_CheckSignals())
            throw nb::python_error();
    }

    void refuse(ArrayObject array, const std::string& own_reason) override {
        handle_of(array).attr("refuse")(nb::str(own_reason.data(), own_reason.size()));
    }

    void before_steps(ArrayObject array, int64_t count) override {
        handle_of(array).attr("before_steps")(count);
    }
    void report_news(ArrayObject array) override { handle_of(array).attr("on_news")(); }

private:
    static nb::handle handle_of(ArrayObject array) { return static_cast<PyObject*>(array); }
};

// It has no state, so all threads share it.
inline PythonCaller python;

inline KeepAlive keep_alive(nb::handle object) {
    return std::make_shared<nb::object>(nb::borrow(object));
}
