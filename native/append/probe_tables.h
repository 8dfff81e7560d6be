// The tables that a probe's kernels read, as one piece of memory for the GPU.
#pragma once
#include <vector>

#include "device/jobs.h"

class ProbeTablesImage {
public:
    // It fills in each array's `first_group`.
    explicit ProbeTablesImage(std::vector<ProbeArray> arrays);
    const std::vector<char>& bytes() const { return image; }
    // Once the bytes have been uploaded to this address.
    ProbeTables at(char* uploaded) const;

private:
    template <class Entry>
    size_t add_table(const std::vector<Entry>& entries);

    std::vector<char> image;
    int64_t groups;
    size_t gate, arrays, reservations, array_of_group, progress;  // the tables' offsets
};
