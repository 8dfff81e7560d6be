// Converts values on the host, as NumPy's astype does.
#pragma once
#include "append/value_type.h"

// False if a value does not fit.
using Converter = bool (*)(const char* from, char* to, int64_t count);

// Null if the types are the same.
Converter find_converter(ValueType from, ValueType to);
