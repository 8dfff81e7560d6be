#include "append/conversion.h"

#include "buffer/basics.h"
#include "simd/instruction_sets.h"

namespace {

template <class From, class To>
constexpr bool CAN_CONVERT =
    RANK<To> != Rank::BOOL && !std::is_same_v<To, BFloat16> && RANK<From> <= RANK<To>;

template <class From, class To>
bool convert_all(const char* __restrict from, char* __restrict to, int64_t count) {
    To* const kept = reinterpret_cast<To*>(to);
    for (int64_t i = 0; i < count; ++i)
        kept[i] = convert<To>(load<From>(from + i * sizeof(From)));
    // Nearly all rows are finite, which the vector kernels see at a fraction of the cost.
    if constexpr (RANK<To> == Rank::FLOAT && sizeof(To) < sizeof(From))
        if (vector_kernels().is_finite(to, count * sizeof(To), sizeof(To)))
            return true;
    for (int64_t i = 0; i < count; ++i)
        if (overflows(widen(load<From>(from + i * sizeof(From))), kept[i]))
            return false;
    return true;
}

}  // namespace

Converter find_converter(ValueType from, ValueType to) {
    if (from == to)
        return nullptr;
    Converter found = nullptr;
    with_type(from, [&](auto given) {
        with_type(to, [&](auto kept) {
            using From = typename decltype(given)::Type;
            using To = typename decltype(kept)::Type;
            if constexpr (CAN_CONVERT<From, To>)
                found = convert_all<From, To>;
        });
    });
    require(found, "there is no such conversion");
    return found;
}
