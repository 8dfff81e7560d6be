// Sums over neurons on the host.
#pragma once
#include <cstdint>

// Each column is `doubles` values, and `totals` gets as many. `weights` may be null.
void sum_columns(const char* values, const double* weights, int64_t columns, int64_t doubles,
                 double* totals);
