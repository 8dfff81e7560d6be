// The kernel of `append` and `extend`. The host defines KIND, as one of those in kinds.h.
#include "kinds.h"

extern "C" __global__ void __launch_bounds__(GROUP, 4) take_rows(const IN_PLACE RowsJob job) {
    for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y)
        KIND::take(job.layout, job.first + row * job.row_stride,
                   job.target + row * job.layout.pitch, blockIdx.x, job.serial);
}
