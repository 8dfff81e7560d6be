// The structures that the native module fills in and the logger's kernels read.
#pragma once
#include "clock.h"
#include "values.h"

// A parameter that is indexed would else be copied for each thread.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

constexpr int AXES = 8;  // the most that a column may have
constexpr int WARP = 32;
// Threads of a CUDA block. Here that is called a group, since a block is one of rows.
constexpr int GROUP = 256;

// What is done with a row. Each has its kernel in kinds.h.
enum class Operation { GATHER, SUM, SPIKES };

// Where the values of a caller's row lie, and which of them count. Strides are in bytes.
struct RowLayout {
    const int64_t* selected;  // null for all columns
    const double* weights;    // of a sum, or null
    double divisor;           // of a sum
    int64_t columns;          // of all members of a batch, one member after another
    int64_t column_stride;
    int64_t inner;  // values in each column
    int64_t axes;   // of a column, the last one first
    int64_t sizes[AXES];
    int64_t strides[AXES];
    int64_t groups;  // that share the work on one row
    int64_t span;    // of a column's values, which one group sums
    int64_t parts;   // into which a sum is split
    int64_t pitch;   // from one row to the next in a block
    int64_t width;   // the columns of one member
    int64_t member_stride;
    uint64_t overflow_mark;  // see MARK_BYTES; 0 if every value fits

    ANYWHERE int64_t offset_in_member(int64_t column) const {
        return (selected ? selected[column] : column) * column_stride;
    }

    ANYWHERE int64_t column_offset(int64_t column) const {
        return width == columns ? offset_in_member(column)
                                : column / width * member_stride + offset_in_member(column % width);
    }
};

// In a block, a row of spikes is a mark, a bit for each column, and unless the row was of bools
// the counts behind the set bits. The mark is the launch's serial number if a count is not 1, and
// only then do the counts cross the bus. Nothing is zeroed: a stale mark costs a needless copy.
ANYWHERE int64_t spike_head_bytes(int64_t columns) {
    return 4 + (columns + WARP - 1) / WARP * 4;
}

// In a block, a row that `store_as` narrows is followed by a word, in which a value that does not
// fit leaves the array's mark. That is a random number, so the word need not be zeroed first.
constexpr int64_t MARK_BYTES = sizeof(uint64_t);

// For `append` and `extend`.
struct RowsJob {
    RowLayout layout;
    const char* first;
    int64_t rows, row_stride;
    char* target;
    uint32_t serial;
};

// One array of a probe.
struct ProbeArray {
    RowLayout layout;
    StepClock clock;
    const char* row;
    int32_t kind;  // its place among the KINDS of probe.cu
    int32_t first_group;
};

// A captured sample keeps its arguments for ever, so it finds out here whether and where to write.
struct Gate {
    uint64_t capture;  // the one that may run, or 0
    uint32_t samples, serial;
    uint32_t strays;        // samples that ran when they were not expected
    uint32_t first_missed;  // the serial number of the first replay not launched whole, or 0
};

// Where an array's rows go during one replay.
struct Reservation {
    char* target;
    int64_t steps;  // before the replay
};

// A probe's memory on the GPU. The gate comes first.
struct ProbeTables {
    Gate* gate;
    const ProbeArray* arrays;
    Reservation* reservations;
    const int32_t* array_of_group;
    // The samples of this replay that have run. Each group counts its own, so none has to wait.
    uint32_t* progress;
    int64_t groups;
};

// For `sample`. It is followed by each array's target, which is null for a step that is not kept.
struct SampleJob {
    ProbeTables tables;
    uint64_t capture;  // 0 outside one
    uint32_t serial;
};

// For opening and closing the gate.
struct GateJob {
    static constexpr int AT_ONCE = 32;
    ProbeTables tables;
    uint64_t capture;
    uint32_t samples, serial;
    int32_t first, count;  // of the arrays whose reservations follow
    bool is_optional;      // whether a replay without a launch is in order
    Reservation reservations[AT_ONCE];
};
