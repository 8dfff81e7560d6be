#include "host_packer.h"

#include <type_traits>

namespace {

// Rows may lie at any address.
template <class T>
T load(const char* address) { return with_bits_of<T>(*reinterpret_cast<const Unaligned<T>*>(address)); }

template <class T>
struct Is {
    using Type = T;
};

template <class Work>
void with_type(ValueType type, Work work) {
    const auto among = [&](char kind, auto... types) {
        return type.kind == kind && ((sizeof(typename decltype(types)::Type) == type.size && (work(types), true)) || ...);
    };
    among('b', Is<Bool>()) || among('u', Is<uint8_t>(), Is<uint16_t>(), Is<uint32_t>(), Is<uint64_t>()) ||
        among('i', Is<int8_t>(), Is<int16_t>(), Is<int32_t>(), Is<int64_t>()) ||
        among('f', Is<Half>(), Is<float>(), Is<double>(), Is<long double>()) || among('V', Is<BFloat16>()) ||
        among('c', Is<Complex<float>>(), Is<Complex<double>>(), Is<Complex<long double>>());
}

// NumPy's "same_kind" lets a value go to its own rank or to a higher one.
template <class T>
constexpr int RANK = std::is_same_v<T, Bool> ? 0 : std::is_unsigned_v<T> ? 1 : std::is_integral_v<T> ? 2 : 3;
template <class T>
constexpr int RANK<Complex<T>> = 4;

template <class From, class To>
bool convert_all(const char* __restrict from, char* __restrict to, int64_t count) {
    To* const kept = reinterpret_cast<To*>(to);
    for (int64_t i = 0; i < count; ++i) kept[i] = convert<To>(load<From>(from + i * sizeof(From)));
    // Nearly all rows are finite, which the vector kernels see at a fraction of the cost.
    if constexpr (RANK<To> == RANK<float> && sizeof(To) < sizeof(From))
        if (vector_kernels().is_finite(to, count * sizeof(To), sizeof(To))) return true;
    for (int64_t i = 0; i < count; ++i)
        if (overflows(widen(load<From>(from + i * sizeof(From))), kept[i])) return false;
    return true;
}

Converter converter(ValueType from, ValueType to) {
    Converter found = nullptr;
    if (from == to) return found;
    with_type(from, [&](auto given) {
        with_type(to, [&](auto kept) {
            using From = typename decltype(given)::Type;
            using To = typename decltype(kept)::Type;
            if constexpr (RANK<To> > 0 && !std::is_same_v<To, BFloat16> && RANK<From> <= RANK<To>) found = convert_all<From, To>;
        });
    });
    require(found, "there is no such conversion");
    return found;
}

template <int SIZE>
char* gather_column(const Source& source, int64_t axes, const char* from, char* to) {
    const int64_t size = source.sizes[axes - 1], stride = source.strides[axes - 1];
    if (axes == 1 && stride == SIZE) return static_cast<char*>(memcpy(to, from, size * SIZE)) + size * SIZE;
    for (int64_t i = 0; i < size; ++i, from += stride)
        to = axes == 1 ? static_cast<char*>(memcpy(to, from, SIZE)) + SIZE : gather_column<SIZE>(source, axes - 1, from, to);
    return to;
}

template <int SIZE>
void gather_member(const Source& source, const char* __restrict row, char* __restrict to) {
    const int64_t columns = source.width, stride = source.column_stride, *const selected = source.selected;
    if (source.axes)
        for (int64_t column = 0; column < columns; ++column) to = gather_column<SIZE>(source, source.axes, row + source.offset_in_member(column), to);
    else if (selected)
        for (int64_t column = 0; column < columns; ++column) memcpy(to + column * SIZE, row + selected[column] * stride, SIZE);
    else
        for (int64_t column = 0; column < columns; ++column) memcpy(to + column * SIZE, row + column * stride, SIZE);
}

// Sums halves apart, which keeps the rounding error small. `term` gives two neighbours at once.
using Pair = double __attribute__((vector_size(16)));
template <class Term>
Pair sum_pairs(int64_t first, int64_t end, const Term& term) {
    constexpr int CHAINS = 8;
    if (end - first > 512) return sum_pairs(first, (first + end) / 2, term) + sum_pairs((first + end) / 2, end, term);
    Pair sums[CHAINS] = {};
    for (; first + CHAINS <= end; first += CHAINS)
#pragma GCC unroll 8
        for (int i = 0; i < CHAINS; ++i) sums[i] += term(first + i);
    for (; first < end; ++first) sums[0] += term(first);
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

double sum_vector(const char* values, const double* weights, int64_t count) {
    const auto pair = [](const void* all, int64_t index) { return load<Pair>(static_cast<const char*>(all) + sizeof(Pair) * index); };
    const Pair sums = weights ? sum_pairs(0, count / 2, [&](int64_t i) { return pair(values, i) * pair(weights, i); })
                              : sum_pairs(0, count / 2, [&](int64_t i) { return pair(values, i); });
    const double last = count % 2 ? load<double>(values + 8 * (count - 1)) * (weights ? weights[count - 1] : 1) : 0;
    return sums[0] + sums[1] + last;
}

// A bit for each of 64 bytes that is not zero.
uint64_t busy_bytes(const char* bytes) {
    using Vector = char __attribute__((vector_size(16)));
    uint64_t bits = 0;
#ifdef __SSE2__
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) bits |= uint64_t(__builtin_ia32_pmovmskb128(load<Vector>(bytes + 16 * i) != 0)) << 16 * i;
#else
    for (int i = 0; i < 64; ++i) bits |= uint64_t(bytes[i] != 0) << i;
#endif
    return bits;
}

template <class T>
const char* add_spikes(const char* counts, int64_t columns, SpikeEvents& events) {
    constexpr int64_t SIZE = sizeof(T);
    char last[64] = {};
    for (int64_t start = 0, end = columns * SIZE; start < end; start += 64) {
        const char* const bytes = end - start >= 64 ? counts + start : static_cast<char*>(memcpy(last, counts + start, end - start));
        for (uint64_t busy = busy_bytes(bytes); busy;) {
            const int place = __builtin_ctzll(busy) / SIZE * SIZE;
            busy &= ~(((uint64_t(1) << SIZE) - 1) << place);
            if (const char* fault = events.add((start + place) / SIZE, spike_count(widen(load<T>(bytes + place))))) return fault;
        }
    }
    return nullptr;
}

// A bad count is a mistake in a column that is left out, too.
template <class T>
const char* check_all_columns(const Source& source, const char* row, int64_t columns) {
    for (int64_t member = 0; member < source.columns / source.width; ++member, row += source.member_stride)
        for (int64_t column = 0; column < columns; ++column)
            if (const auto value = widen(load<T>(row + column * source.column_stride)); value != 0)
                if (const char* fault = SpikeEvents::fault_of(spike_count(value))) return fault;
    return nullptr;
}

char* with_room(std::vector<char>& scratch, int64_t size) { return scratch.resize(size), scratch.data(); }

}  // namespace

void HostPacker::prepare(RowForm& form) const {
    form.source.selected = packing.selected.empty() ? nullptr : packing.selected.data();
    form.source.weights = packing.weights.empty() ? nullptr : packing.weights.data();
    if (packing.operation != Operation::SPIKES) form.convert = converter(form.type, packing.operation == Operation::SUM ? form.type.total() : packing.kept);
}

const char* HostPacker::dense(const RowForm& form, const char* row) {
    if (form.is_dense()) return row;
    const Source& source = form.source;
    const int64_t column_bytes = source.inner * form.type.size;
    char* const to = with_room(gathered, source.columns * column_bytes);
    with_type(form.type, [&](auto given) {
        for (int64_t first = 0; first < source.columns; first += source.width, row += source.member_stride)
            gather_member<sizeof(typename decltype(given)::Type)>(source, row, to + first * column_bytes);
    });
    return to;
}

const char* HostPacker::pack(const RowForm& form, const char* row) {
    const bool is_summed = packing.operation == Operation::SUM;
    row = dense(form, row);
    if (form.convert) {
        const int64_t count = form.source.columns * form.source.inner;
        char* const to = with_room(converted, count * (is_summed ? form.type.total() : packing.kept).size);
        if (!form.convert(row, to, count) && !is_summed) return nullptr;
        row = to;
    }
    return is_summed ? sum(form, row) : row;
}

// The parts of a complex value are summed like two real ones.
const char* HostPacker::sum(const RowForm& form, const char* values) {
    const Source& source = form.source;
    const int64_t members = source.columns / source.width, sums = source.inner * form.type.total().size / sizeof(double);
    totals.assign(members * sums, 0);
    for (double* own = totals.data(); own < totals.data() + totals.size(); own += sums, values += sizeof(double) * source.width * sums) {
        if (sums == 1) *own = sum_vector(values, source.weights, source.width);
        for (int64_t column = 0; sums > 1 && column < source.width; ++column) {
            const double weight = source.weights ? source.weights[column] : 1;
            for (int64_t i = 0; i < sums; ++i) own[i] += weight * load<double>(values + sizeof(double) * (column * sums + i));
        }
    }
    for (double& total : totals) total /= packing.divisor;
    const char* const bytes = reinterpret_cast<char*>(totals.data());
    if (form.type.total() == packing.kept) return bytes;
    if (!convert_totals) convert_totals = converter(form.type.total(), packing.kept);
    const int64_t count = members * source.inner;
    char* const to = with_room(stored, count * packing.kept.size);
    return convert_totals(bytes, to, count) ? to : nullptr;
}

const char* HostPacker::find_spikes(const RowForm& form, const char* row, SpikeEvents& events) {
    const char* fault = nullptr;
    with_type(form.type, [&](auto given) {
        using Count = typename decltype(given)::Type;
        if constexpr (RANK<Count> == 2 || RANK<Count> == 3)
            if (form.source.selected && (fault = check_all_columns<Count>(form.source, row, packing.given_columns))) return;
        if constexpr (RANK<Count> <= 3) fault = add_spikes<Count>(dense(form, row), form.source.columns, events);
    });
    return fault;
}
