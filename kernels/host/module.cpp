// gpulog.native. Its interface is described in gpulog/native.pyi.
#include "python.h"

NB_MODULE(native, module) {
    nb::set_leak_warnings(false);  // a logger may be open, and a daemon thread alive, at exit
    bind_kernels(module);
    bind_shared_buffer(module);
    bind_buffer_reader(module);
    bind_chunk_writer(module);
    bind_cuda(module);
    bind_dlpack(module);
    bind_device_buffer(module);
    bind_appender(module);
    bind_probe(module);
}
