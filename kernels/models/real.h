// The number type of the models: one value in a CUDA thread, a few vectors of them on the CPU.
// Every lane runs the same operations, so a neuron's result does not depend on its neighbours.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define INLINE_ON_GPU INLINE
#define UNROLL _Pragma("unroll")
#define NO_UNROLL
#else
#define INLINE inline __attribute__((always_inline))
#define INLINE_ON_GPU __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 64")
#define NO_UNROLL _Pragma("GCC unroll 1")
#endif

#define AT_VECTOR(index, ...) { constexpr int k = index; __VA_ARGS__; }

template <class T> struct Format;
template <> struct Format<float> { using Bits = uint32_t; static constexpr int FRACTION = 23, BIAS = 127; };
template <> struct Format<double> { using Bits = uint64_t; static constexpr int FRACTION = 52, BIAS = 1023; };

#ifdef __CUDACC__
template <class T> struct Native { using Values = T; using Bits = typename Format<T>::Bits; };
constexpr int VECTORS = 1;
#define EACH_VECTOR(...) AT_VECTOR(0, __VA_ARGS__)
INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double fused(double a, double b, double c) { return fma(a, b, c); }
#else
#ifdef __AVX2__
#include <immintrin.h>
#endif
#if defined(__AVX512F__)
#define X86(operation) _mm512_##operation
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX2__)
#define X86(operation) _mm256_##operation
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif
template <class T>
struct Native {
    typedef T Values __attribute__((vector_size(VECTOR_BYTES)));
    typedef typename Format<T>::Bits Bits __attribute__((vector_size(VECTOR_BYTES)));
};
constexpr int VECTORS = 4;  // independent work that hides the latency of each operation
// Written out, because a loop in every operator makes a model slow to compile.
#define EACH_VECTOR(...) AT_VECTOR(0, __VA_ARGS__) AT_VECTOR(1, __VA_ARGS__) AT_VECTOR(2, __VA_ARGS__) AT_VECTOR(3, __VA_ARGS__)
#ifdef X86
using Floats = Native<float>::Values;
using Doubles = Native<double>::Values;
INLINE Floats fused(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return X86(fmadd_pd)(a, b, c); }
INLINE Floats within(Floats x, Floats low, Floats high) { return X86(min_ps)(high, X86(max_ps)(low, x)); }
INLINE Doubles within(Doubles x, Doubles low, Doubles high) { return X86(min_pd)(high, X86(max_pd)(low, x)); }
#else
template <class V> INLINE V fused(V a, V b, V c) { return a * b + c; }
#endif
#ifdef __AVX512F__
// The divider takes three times as long as Newton's method. The last line corrects by the exact
// remainder, which leaves an error near 2^-100: it shows only if a / b is that near to a tie.
INLINE Doubles divided(Doubles a, Doubles b) {
    const Doubles rough = _mm512_rcp14_pd(b), error = _mm512_fnmadd_pd(b, rough, 1 - Doubles{});
    const Doubles better = fused(rough, error, rough), inverse = fused(better, error * error, better);
    const Doubles nearly = a * inverse;
    return _mm512_fmadd_pd(_mm512_fnmadd_pd(b, nearly, a), inverse, nearly);
}
#endif
#endif

template <class V> INLINE V divided(V a, V b) { return a / b; }
template <class V> INLINE V within(V x, V low, V high) { return x < low ? low : high < x ? high : x; }

template <class To, class From>
INLINE To same_bits(From from) {
    To to;
    memcpy((void*)&to, (const void*)&from, sizeof to);
    return to;
}

// The values of a real, one for each neuron.
template <class T>
struct Lanes {
    static constexpr int COUNT = VECTORS * sizeof(typename Native<T>::Values) / sizeof(T);
    T values[COUNT];
};

#define LANEWISE(expression) Real result; EACH_VECTOR(result.v[k] = expression) return result

// A function of C's library, for one value at a time.
#define FROM_LIBM(function)                                                                 \
    friend INLINE Real function(const Real& x) {                                            \
        Lanes<T> lanes = same_bits<Lanes<T>>(x);                                            \
        for (T& value : lanes.values) value = DOUBLE ? ::function(double(value)) : function##f(float(value)); \
        return same_bits<Real>(lanes);                                                      \
    }

template <class T>
struct Real {
    using Scalar = T;
    using Values = typename Native<T>::Values;
    using Bits = typename Native<T>::Bits;
    static constexpr int LANES = Lanes<T>::COUNT;
    Values v[VECTORS];

    Real() = default;
    // Left to itself, GCC copies in half vectors, and the next full load stalls on them.
    INLINE Real(const Real& other) { *this = other; }
    INLINE Real& operator=(const Real& other) {
        EACH_VECTOR(v[k] = other.v[k])
        return *this;
    }
    INLINE Real(double value) { EACH_VECTOR(v[k] = T(value) - Values{}) }

    friend INLINE Real operator+(const Real& a, const Real& b) { LANEWISE(a.v[k] + b.v[k]); }
    friend INLINE Real operator-(const Real& a, const Real& b) { LANEWISE(a.v[k] - b.v[k]); }
    friend INLINE Real operator*(const Real& a, const Real& b) { LANEWISE(a.v[k] * b.v[k]); }
    friend INLINE Real operator/(const Real& a, const Real& b) { LANEWISE(a.v[k] / b.v[k]); }
    friend INLINE Real operator-(const Real& a) { LANEWISE(-a.v[k]); }
    INLINE Real& operator+=(const Real& b) { return *this = *this + b; }
    INLINE Real& operator-=(const Real& b) { return *this = *this - b; }
    INLINE Real& operator*=(const Real& b) { return *this = *this * b; }
    INLINE Real& operator/=(const Real& b) { return *this = *this / b; }
    // 1 where it holds, and else 0.
    friend INLINE Real operator<(const Real& a, const Real& b) { return if_less(a, b, 1, 0); }
    friend INLINE Real operator>(const Real& a, const Real& b) { return b < a; }
    friend INLINE Real operator<=(const Real& a, const Real& b) { const Real one = 1, zero = 0; LANEWISE(a.v[k] <= b.v[k] ? one.v[k] : zero.v[k]); }
    friend INLINE Real operator>=(const Real& a, const Real& b) { return b <= a; }
    friend INLINE Real operator==(const Real& a, const Real& b) { return (a <= b) * (b <= a); }
    friend INLINE Real operator!=(const Real& a, const Real& b) { return 1 - (a == b); }
    friend INLINE Real where(const Real& holds, const Real& yes, const Real& no) { return if_less(0, holds, yes, no); }
    // a b + c. Only this is ever fused, so the compiler cannot round two copies differently.
    friend INLINE Real mad(const Real& a, const Real& b, const Real& c) { LANEWISE(fused(a.v[k], b.v[k], c.v[k])); }
    // a / b, sooner. Both must be finite, and b must not be 0.
    friend INLINE Real quotient(const Real& a, const Real& b) { LANEWISE(divided(a.v[k], b.v[k])); }
    // a < b ? yes : no
    friend INLINE Real if_less(const Real& a, const Real& b, const Real& yes, const Real& no) {
        LANEWISE(a.v[k] < b.v[k] ? yes.v[k] : no.v[k]);
    }
    friend INLINE Real if_nan(const Real& a, const Real& yes) { LANEWISE(a.v[k] != a.v[k] ? yes.v[k] : a.v[k]); }
    friend INLINE Real clamp(const Real& x, const Real& low, const Real& high) { LANEWISE(within(x.v[k], low.v[k], high.v[k])); }

    friend INLINE Real min(const Real& a, const Real& b) { return if_less(b, a, b, a); }
    friend INLINE Real max(const Real& a, const Real& b) { return if_less(a, b, b, a); }
    friend INLINE Real abs(const Real& x) { return max(x, -x); }
    FROM_LIBM(sqrt) FROM_LIBM(floor) FROM_LIBM(expm1)
    FROM_LIBM(sin) FROM_LIBM(cos) FROM_LIBM(sinh) FROM_LIBM(cosh) FROM_LIBM(tanh)
    friend INLINE Real pow(const Real& x, const Real& y) {
        Lanes<T> bases = same_bits<Lanes<T>>(x), exponents = same_bits<Lanes<T>>(y);
        for (int i = 0; i < LANES; ++i) bases.values[i] = ::pow(double(bases.values[i]), double(exponents.values[i]));
        return same_bits<Real>(bases);
    }

    // exp stays within the normal numbers of its type.
    friend INLINE Real exp(const Real& x) {
        constexpr double MOST = Format<T>::BIAS - 2;
        return exp2(clamp(x * M_LOG2E, -MOST, MOST));
    }
    friend INLINE Real log(const Real& x) {
        return if_less(0, x, if_less(x, INFINITY, log2(x) * M_LN2, x), where(x >= 0, -INFINITY, NAN));
    }
    // x^y for y >= 0, and 0 for x <= 0: within 1e-10 in float64 and 1e-5 in float32.
    friend INLINE Real power(const Real& x, const Real& y) {
        return if_less(1e-30, x, exp2(clamp(y * log2(x), -120, 120)), 0);
    }

  private:
    using Word = typename Format<T>::Bits;
    static constexpr int FRACTION = Format<T>::FRACTION;
    static constexpr bool DOUBLE = sizeof(T) == 8;
    static constexpr double WHOLE = Word(1) << FRACTION;  // from here up, numbers are integers

    INLINE static Real log2(const Real& x) {
        // x = 2^e m, with m between the square roots of 1/2 and 2
        const Word lowest = same_bits<Word>(T(0.70710678118654752)), one = same_bits<Word>(T(1));
        Real e, m;
        EACH_VECTOR(
            const Bits bits = same_bits<Bits>(x.v[k]) + (one - lowest);
            e.v[k] = same_bits<Values>((bits >> FRACTION) | same_bits<Word>(T(WHOLE)));
            m.v[k] = same_bits<Values>((bits & ((Word(1) << FRACTION) - 1)) + lowest)
        )
        const Real s = (m - 1) / (m + 1), s2 = s * s;  // ln m = 2 artanh s
        constexpr int LAST = DOUBLE ? 11 : 7;
        Real series = 2 / M_LN2 / LAST;
        UNROLL for (int n = LAST - 2; n > 0; n -= 2) series = mad(series, s2, 2 / M_LN2 / n);
        return mad(s, series, e - (WHOLE + Format<T>::BIAS));
    }

    INLINE static Real exp2(const Real& y) {
        const Real rounded = y + 1.5 * WHOLE;  // its low bits hold the nearest integer
        const Real scale = exp_series<DOUBLE ? 9 : 6>((y - (rounded - 1.5 * WHOLE)) * M_LN2);
        LANEWISE(same_bits<Values>(same_bits<Bits>(scale.v[k]) + (same_bits<Bits>(rounded.v[k]) << FRACTION)));
    }

  public:
    // Taylor's series of exp(scale x), for small arguments.
    template <int DEGREE>
    INLINE static Real exp_series(const Real& x, double scale = 1) {
        double terms[DEGREE + 1] = {1};
        UNROLL for (int n = 1; n <= DEGREE; ++n) terms[n] = terms[n - 1] * scale / n;
        Real sum = terms[DEGREE];
        UNROLL for (int n = DEGREE - 1; n >= 0; --n) sum = mad(sum, x, terms[n]);
        return sum;
    }
};

#undef LANEWISE
#undef FROM_LIBM
#undef EACH_VECTOR
#undef AT_VECTOR
