#include "python/bindings.h"

NB_MODULE(native, module) {
    nb::set_leak_warnings(false);  // a logger may be open, and a daemon thread alive, at exit
    bind_simd(module);
    bind_delta(module);
    bind_buffer(module);
    bind_disk(module);
    bind_cuda_driver(module);
    bind_gpu(module);
    bind_dlpack(module);
    bind_device_arrays(module);
    bind_appender(module);
    bind_probe(module);
    bind_handle(module);
}
