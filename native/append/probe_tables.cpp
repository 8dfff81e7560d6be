#include "append/probe_tables.h"

#include "buffer/basics.h"

// Returns its offset.
template <class Entry>
size_t ProbeTablesImage::add_table(const std::vector<Entry>& entries) {
    const size_t offset = image.size();
    const char* const first = reinterpret_cast<const char*>(entries.data());
    image.insert(image.end(), first, first + entries.size() * sizeof(Entry));
    image.resize(round_up(image.size(), 16));
    return offset;
}

ProbeTablesImage::ProbeTablesImage(std::vector<ProbeArray> described) {
    std::vector<int32_t> owners;  // of each group
    for (size_t number = 0; number < described.size(); ++number) {
        described[number].first_group = owners.size();
        owners.insert(owners.end(), described[number].layout.groups, number);
    }
    groups = owners.size();
    gate = add_table(std::vector<Gate>(1));
    arrays = add_table(described);
    reservations = add_table(std::vector<Reservation>(described.size()));
    array_of_group = add_table(owners);
    progress = add_table(std::vector<uint32_t>(groups));
}

ProbeTables ProbeTablesImage::at(char* uploaded) const {
    return {reinterpret_cast<Gate*>(uploaded + gate),
            reinterpret_cast<ProbeArray*>(uploaded + arrays),
            reinterpret_cast<Reservation*>(uploaded + reservations),
            reinterpret_cast<int32_t*>(uploaded + array_of_group),
            reinterpret_cast<uint32_t*>(uploaded + progress),
            groups};
}
