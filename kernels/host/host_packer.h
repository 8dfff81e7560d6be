// Does on the host what kernels/device/kinds.h does on a GPU.
#pragma once
#include "rows.h"
#include "spike_events.h"

class HostPacker {
   public:
    explicit HostPacker(const Packing& packing) : packing(packing) {}
    void prepare(RowForm& form) const;
    // The row as it is stored, until the next call. Null if a value does not fit.
    const char* pack(const RowForm& form, const char* row);
    // Adds the row's spikes to the step that has begun. Returns what is wrong with them, or null.
    const char* find_spikes(const RowForm& form, const char* row, SpikeEvents& events);

   private:
    const char* dense(const RowForm& form, const char* row);
    const char* sum(const RowForm& form, const char* values);

    const Packing& packing;
    Converter convert_totals = nullptr;
    std::vector<char> gathered, converted, stored;
    std::vector<double> totals;
};
