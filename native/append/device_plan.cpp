#include "append/device_plan.h"

#include <algorithm>

namespace {

// About twice what the largest GPU runs at once. Beyond that, each thread takes more values.
constexpr int64_t MOST_GROUPS = 2048;

int64_t shares_of(int64_t work, int64_t share, int64_t most) {
    return std::max<int64_t>(1, std::min((work + share - 1) / share, most));
}

// Each member has a sum of its own, so the batch becomes one more axis of a column.
void move_batch_into_columns(RowLayout& layout) {
    const int64_t members = layout.columns / layout.width;
    layout.sizes[layout.axes] = members;
    layout.strides[layout.axes] = layout.member_stride;
    ++layout.axes;
    layout.inner *= members;
    layout.columns = layout.width;
}

void plan_sum(RowLayout& layout, ValueType given) {
    if (layout.width < layout.columns)
        move_batch_into_columns(layout);
    layout.span = 1;
    while (layout.span < GROUP && layout.span < layout.inner)
        layout.span *= 2;
    const int64_t spans = (layout.inner + layout.span - 1) / layout.span;
    layout.parts = shares_of(layout.columns, 4 * GROUP / layout.span, MOST_GROUPS / 2 / spans);
    layout.groups = layout.parts * spans;
    layout.pitch = layout.parts * layout.inner * given.total().size;
}

int64_t spike_row_bytes(int64_t columns, ValueType given) {
    const int64_t counts = given.kind == 'b' ? 0 : columns;
    return spike_head_bytes(columns) + counts * sizeof(int32_t);
}

}  // namespace

void prepare_for_device(RowForm& form, const DeviceArraySpec& spec) {
    RowLayout& layout = form.layout;
    layout.selected = spec.selected;
    layout.weights = spec.weights;
    layout.overflow_mark = spec.overflow_mark;
    if (spec.operation == Operation::SUM)
        return plan_sum(layout, form.type);
    layout.groups = shares_of(layout.columns * layout.inner, GROUP, MOST_GROUPS);
    layout.pitch = spec.operation == Operation::SPIKES ? spike_row_bytes(layout.columns, form.type)
                                                       : spec.kept_pitch;
}
