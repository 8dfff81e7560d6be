// Standard normal numbers that depend only on a key, a neuron's index and a substep's number.
//
// Threefry-2x32 with 20 rounds (Salmon and others, 2011) gives two words for each pair of substeps,
// and the Box-Muller transform makes two numbers of them. That is done in float32 and without fused
// operations, so that every processor and both precisions get the same numbers.
#pragma once
#include "real.h"

struct NoiseSource {
    uint64_t key;
    int64_t first_neuron, is_on;
};

INLINE void threefry(uint32_t& a, uint32_t& b, uint32_t key_a, uint32_t key_b) {
    const uint32_t keys[] = {key_a, key_b, key_a ^ key_b ^ 0x1BD11BDA};
    constexpr int TURNS[] = {13, 15, 26, 6, 17, 29, 16, 24};
    a += key_a, b += key_b;
    UNROLL for (int round = 0; round < 20; ++round) {
        a += b;
        b = (b << TURNS[round % 8] | b >> (32 - TURNS[round % 8])) ^ a;
        if (const int done = (round + 1) / 4; round % 4 == 3) a += keys[done % 3], b += keys[(done + 1) % 3] + done;
    }
}

// The radius has u = (a / 2 + 0.5) / 2^31, and the angle is b / 2^32 of a turn.
INLINE void box_muller(uint32_t a, uint32_t b, float& first, float& second) {
    // u 2^31 = 2^e m, with m between the square roots of 1/2 and 2, and ln m = 2 artanh s
    constexpr uint32_t LOWEST = 0x3F3504F3, ONE = 0x3F800000;
    const uint32_t bits = same_bits<uint32_t>(float(int32_t(a >> 1)) + 0.5f) + (ONE - LOWEST);
    const float m = same_bits<float>((bits & 0x7FFFFF) + LOWEST), s = (m - 1) / (m + 1), s2 = s * s;
    const float ln_m = s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
    const float radius = sqrtf(2 * (float(127 + 31 - int32_t(bits >> 23)) * float(M_LN2) - ln_m));
    // Within a quarter turn of the nearer end of the x axis, which gives the sign.
    const float x = float(int32_t(b << 1)) * float(M_PI / 4294967296.0), x2 = x * x;
    float sine = 1, cosine = 1;
    UNROLL for (int n = 12; n > 0; n -= 2) {
        sine = 1 - x2 * (1.f / (n * (n + 1))) * sine;
        cosine = 1 - x2 * (1.f / (n * (n - 1))) * cosine;
    }
    const float signed_radius = same_bits<float>(same_bits<uint32_t>(radius) ^ ((b ^ b << 1) & 0x80000000));
    first = signed_radius * cosine, second = signed_radius * (x * sine);
}

template <class real>
struct Noise {
    INLINE void start(const NoiseSource& source, uint64_t first_substep) {
        key = source.key, neuron = uint32_t(source.first_neuron), substep = first_substep;
        if (substep % 2) draw();
    }

    INLINE real next() {
        const bool is_second = substep % 2;
        if (!is_second) draw();
        ++substep;
        return is_second ? second : first;
    }

  private:
    real first, second;
    uint64_t key, substep;
    uint32_t neuron;

    INLINE void draw() {
        Lanes<typename real::Scalar> firsts, seconds;
        fill(firsts, seconds, key, neuron, substep / 2);
        first = same_bits<real>(firsts), second = same_bits<real>(seconds);
    }

    template <class Values>
    INLINE_ON_GPU static void fill(Values& firsts, Values& seconds, uint64_t key, uint32_t neuron, uint64_t pair) {
        NO_UNROLL for (int lane = 0; lane < real::LANES; ++lane) {  // so that it is vectorised
            uint32_t a = neuron + lane, b = uint32_t(pair);
            float one, other;
            threefry(a, b, uint32_t(key), uint32_t(key >> 32) + uint32_t(pair >> 32));
            box_muller(a, b, one, other);
            firsts.values[lane] = one, seconds.values[lane] = other;
        }
    }
};
