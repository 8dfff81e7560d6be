// What an array keeps of its rows, and the form in which it is given them.
#pragma once
#include <algorithm>
#include <string>
#include <vector>

#include "../device/jobs.h"
#include "arena.h"

enum class Operation { GATHER, SUM, SPIKES };

// As NumPy names it. Two raw bytes, of the kind 'V', stand for a bfloat16.
struct ValueType {
    char kind;
    int size;

    bool operator==(const ValueType& other) const { return kind == other.kind && size == other.size; }
    ValueType total() const { return kind == 'c' ? ValueType{'c', 16} : ValueType{'f', 8}; }
    std::string name() const {
        const char* word = kind == 'i' ? "int" : kind == 'u' ? "uint" : kind == 'f' ? "float" : "complex";
        return word + std::to_string(8 * size);
    }
};

struct Packing {
    Operation operation;
    ValueType kept;
    int64_t given_columns;
    std::vector<int64_t> selected;  // empty for all columns
    std::vector<double> weights;
    double divisor;
    uint64_t overflow_mark;  // 0 if every value fits. See jobs.h

    int64_t kept_columns() const { return selected.empty() ? given_columns : selected.size(); }
    // From one stored row to the next in a block.
    int64_t kept_pitch(int64_t row_bytes) const {
        return overflow_mark ? round_up(row_bytes, MARK_BYTES) + MARK_BYTES : row_bytes;
    }
    std::string overflow_fault() const {
        return "a value is outside the range of store_as=" + kept.name();
    }
};

// False if a value does not fit.
using Converter = bool (*)(const char* from, char* to, int64_t count);

// Rows of one dtype and layout, at any address. Python has checked them.
struct RowForm {
    Source source;
    ValueType type;
    bool is_on_device = false;
    void* kernel = nullptr;  // on a GPU, null where a copy will do
    int64_t alignment = 1;   // that the kernel needs
    Converter convert = nullptr;  // on the host, null if nothing changes

    bool is_dense() const {
        const bool is_inner_dense = source.axes == 0 || (source.axes == 1 && source.strides[0] == type.size);
        const bool is_batch_dense = source.width == source.columns || source.member_stride == source.width * source.inner * type.size;
        return !source.selected && is_inner_dense && is_batch_dense && (source.width == 1 || source.column_stride == source.inner * type.size);
    }
};

struct Rows {
    const RowForm& form;
    const char* first;
    int64_t count, stride;

    const char* operator[](int64_t row) const { return first + row * stride; }
};

// Fills in how a GPU shares out the work on a row, and what the row takes of a block.
inline void plan_groups(Source& source, Operation operation, ValueType given, int64_t kept_pitch) {
    // About twice what the largest GPU runs at once. Beyond that, each thread takes more values.
    constexpr int64_t MOST_GROUPS = 2048;
    const auto enough = [](int64_t work, int64_t each, int64_t most) { return std::max<int64_t>(1, std::min((work + each - 1) / each, most)); };
    if (operation == Operation::SUM && source.width < source.columns) {  // each member has a sum of its own
        source.sizes[source.axes] = source.columns / source.width, source.strides[source.axes] = source.member_stride;
        source.inner *= source.sizes[source.axes++], source.columns = source.width;
    }
    source.groups = enough(source.columns * source.inner, GROUP, MOST_GROUPS);
    source.pitch = kept_pitch;
    if (operation == Operation::SPIKES) source.pitch = spike_head_bytes(source.columns) + (given.kind == 'b' ? 0 : 4 * source.columns);
    if (operation != Operation::SUM) return;
    for (source.span = 1; source.span < GROUP && source.span < source.inner;) source.span *= 2;
    const int64_t spans = (source.inner + source.span - 1) / source.span;
    source.parts = enough(source.columns, 4 * GROUP / source.span, MOST_GROUPS / 2 / spans);
    source.groups = source.parts * spans;
    source.pitch = source.parts * source.inner * given.total().size;
}
