// An array that takes dense rows from C, and lists of indices if it has spikes.
#pragma once
#include "c/target.h"

class ArrayTarget : public Target {
public:
    struct DeviceForms {
        RowForm aligned;    // for a row at the start of an allocation
        RowForm unaligned;  // for a row that is only aligned as its values are
        std::optional<RowForm> indices;
    };

    // `batch` is 0 for an array without one.
    ArrayTarget(LoggerAccess logger, Appender& array, RowForm on_host, int64_t row_bytes,
                int64_t batch);
    void use_device(Caller& caller, DeviceForms forms);

    void append(CCaller& caller, const char* row, int64_t bytes) override;
    void append_device(CCaller& caller, const char* row, int64_t bytes, void* stream) override;
    void append_indices(CCaller& caller, const int32_t* indices, int64_t count) override;
    void append_indices_device(CCaller& caller, const int32_t* indices, const int32_t* count,
                               int64_t capacity, void* stream) override;

private:
    const char* kind() const override { return array.has_spikes() ? "spikes" : "an array"; }
    void check_row(const char* row, int64_t bytes) const;
    void check_indices(const int32_t* indices, int64_t length, const std::string& what) const;
    void require_device() const;
    void require_on_device(const void* address, int64_t alignment, const char* what,
                           const void*& last_checked) const;
    void make_room_for_indices(int64_t capacity);
    void take_from_device(CCaller& caller, const Rows& row, void* stream);

    Appender& array;
    const RowForm on_host;
    const int64_t row_bytes;
    const int64_t batch;

    // The array's lock guards these.
    std::optional<DeviceForms> on_device;
    const void* last_row = nullptr;
    const void* last_count = nullptr;
};
