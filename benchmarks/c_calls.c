/* Appends rows that go round and round. Returns 0, or 1 after a failure. */
#include <gpulog.h>

int append_rows(gpulog_handle* array, const char* rows, int64_t row_bytes, int64_t count,
                int64_t steps) {
    for (int64_t step = 0; step < steps; ++step)
        if (gpulog_append(array, rows + step % count * row_bytes, row_bytes))
            return 1;
    return 0;
}
