#include "append/host_sums.h"

#include <algorithm>

#include "append/value_type.h"

namespace {

using Pair = double __attribute__((vector_size(16)));

Pair pair_at(const void* values, int64_t index) {
    return load<Pair>(static_cast<const char*>(values) + sizeof(Pair) * index);
}

// Sums halves apart, which keeps the rounding error small. `term` gives two neighbours at once.
template <class Term>
Pair sum_pairs(int64_t first, int64_t end, const Term& term) {
    constexpr int CHAINS = 8;
    if (end - first > 512) {
        const int64_t middle = (first + end) / 2;
        return sum_pairs(first, middle, term) + sum_pairs(middle, end, term);
    }
    Pair sums[CHAINS] = {};
    for (; first + CHAINS <= end; first += CHAINS) {
#pragma GCC unroll 8
        for (int i = 0; i < CHAINS; ++i)
            sums[i] += term(first + i);
    }
    for (; first < end; ++first)
        sums[0] += term(first);
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
           ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

double sum_vector(const char* values, const double* weights, int64_t count) {
    const auto plain = [&](int64_t i) { return pair_at(values, i); };
    const auto weighted = [&](int64_t i) { return pair_at(values, i) * pair_at(weights, i); };
    const Pair sums = weights ? sum_pairs(0, count / 2, weighted) : sum_pairs(0, count / 2, plain);
    double unpaired = 0;
    if (count % 2) {
        const int64_t last = count - 1;
        unpaired = load<double>(values + sizeof(double) * last) * (weights ? weights[last] : 1);
    }
    return sums[0] + sums[1] + unpaired;
}

}  // namespace

void sum_columns(const char* values, const double* weights, int64_t columns, int64_t doubles,
                 double* totals) {
    if (doubles == 1) {
        *totals = sum_vector(values, weights, columns);
        return;
    }
    std::fill_n(totals, doubles, 0);
    for (int64_t column = 0; column < columns; ++column) {
        const double weight = weights ? weights[column] : 1;
        const char* const own = values + sizeof(double) * column * doubles;
        for (int64_t i = 0; i < doubles; ++i)
            totals[i] += weight * load<double>(own + sizeof(double) * i);
    }
}
