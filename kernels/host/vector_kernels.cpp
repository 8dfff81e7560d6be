// Checksums, shuffles, copies and the models, built once for each INSTRUCTION_SET.
//
// Nothing here may be visible to the linker but the table at the end, or it could take a function
// from the wrong build. So there is no C++ library, and the models' headers go into the namespace.
#include "vector_kernels.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

#include "../models/models.h"
#include "../models/on_cpu.h"

size_t least(size_t a, size_t b) { return a < b ? a : b; }

typedef uint32_t Pairs __attribute__((vector_size(32)));  // of 16-bit words, little-endian
constexpr size_t LANES = 16, ROUNDS = 256;  // 256 rounds of 16-bit words cannot overflow a lane

template <size_t SIZE>
void shuffle_fixed(const uint8_t* __restrict from, uint8_t* __restrict to, size_t count) {
    // Small tiles keep the byte planes, often a power of two apart, from evicting each other.
    constexpr size_t TILE = 256;
    uint8_t planes[SIZE][TILE];
    for (size_t first = 0; first < count; first += TILE) {
        const size_t length = least(TILE, count - first);
        for (size_t i = 0; i < length; ++i)
            UNROLL for (size_t byte = 0; byte < SIZE; ++byte) planes[byte][i] = from[(first + i) * SIZE + byte];
        for (size_t byte = 0; byte < SIZE; ++byte) memcpy(to + byte * count + first, planes[byte], length);
    }
}

template <size_t SIZE>
void unshuffle_fixed(const uint8_t* __restrict from, uint8_t* __restrict to, size_t count) {
    for (size_t i = 0; i < count; ++i)
        UNROLL for (size_t byte = 0; byte < SIZE; ++byte) to[i * SIZE + byte] = from[byte * count + i];
}

// Fletcher-32 over big-endian words, as HDF5 defines it. Modulo 65535 a byte swap is a
// multiplication by 256, so native words are summed and only the two results are swapped.
uint32_t fletcher32(const uint8_t* data, size_t size) {
    uint64_t low = 0, high = 0;
    bool blank = true;
    while (size >= 2 * LANES) {
        const size_t rounds = least(ROUNDS, size / (2 * LANES));
        Pairs even = {}, odd = {}, even_running = {}, odd_running = {};
        for (size_t round = 0; round < rounds; ++round, data += sizeof(Pairs)) {
            Pairs words;
            memcpy(&words, data, sizeof words);
            even_running += even += words & 0xFFFF;
            odd_running += odd += words >> 16;
        }
        high += low * rounds * LANES;
        for (size_t lane = 0; lane < LANES; ++lane) {
            const uint64_t sum = lane % 2 ? odd[lane / 2] : even[lane / 2];
            const uint64_t running = lane % 2 ? odd_running[lane / 2] : even_running[lane / 2];
            low += sum;
            high += LANES * running - lane * sum;
        }
        blank = blank && !low;
        low %= 65535, high %= 65535;
        size -= rounds * 2 * LANES;
    }
    for (size_t i = 0; i < size; i += 2) high += low += data[i] | (i + 1 < size ? data[i + 1] << 8 : 0);
    if (blank && !low) return 0;
    // In ones' complement a sum of words that are not all zero is never 0, but 65535.
    const auto finish = [](uint64_t sum) { return uint32_t((sum % 65535 * 256 + 65534) % 65535 + 1); };
    return finish(high) << 16 | finish(low);
}

// Adding 1 to an exponent carries into the sign only if it is all ones. Each word holds 1, 2 or 4 floats.
bool is_finite(const char* floats, size_t size, size_t itemsize) {
    const uint64_t signs = itemsize == 8 ? 1ull << 63 : itemsize == 4 ? 0x8000000080000000 : 0x8000800080008000;
    const uint64_t ones = signs >> (itemsize == 8 ? 11 : itemsize == 4 ? 8 : 5), exponents = signs - ones;
    uint64_t carries = 0, word;
    for (size_t at = 0; at < size / 8; ++at) memcpy(&word, floats + 8 * at, 8), carries |= (word & exponents) + ones;
    word = 0, memcpy(&word, floats + size / 8 * 8, size % 8);
    return !((carries | ((word & exponents) + ones)) & signs);
}

void shuffle(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize) {
    if (itemsize == 8) return shuffle_fixed<8>(from, to, count);
    if (itemsize == 4) return shuffle_fixed<4>(from, to, count);
    for (size_t i = 0; i < count; ++i)
        for (size_t byte = 0; byte < itemsize; ++byte) to[byte * count + i] = from[i * itemsize + byte];
}

void unshuffle(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize) {
    if (itemsize == 8) return unshuffle_fixed<8>(from, to, count);
    if (itemsize == 4) return unshuffle_fixed<4>(from, to, count);
    for (size_t i = 0; i < count; ++i)
        for (size_t byte = 0; byte < itemsize; ++byte) to[i * itemsize + byte] = from[byte * count + i];
}

void stream(char* to, const char* from, size_t size) {
#ifdef __AVX2__
    constexpr size_t LINE = 64;
    const size_t head = least(size, -uintptr_t(to) % LINE);
    memcpy(to, from, head);
    for (to += head, from += head, size -= head; size >= LINE; to += LINE, from += LINE, size -= LINE)
        for (int half = 0; half < 2; ++half) _mm256_stream_si256((__m256i*)to + half, _mm256_loadu_si256((const __m256i*)from + half));
    _mm_sfence();
#endif
    memcpy(to, from, size);
}

#define LISTED(Model) COMPILED(Model),
const CompiledModel MODELS[] = {FOR_EACH_MODEL(LISTED){}};

}  // namespace

#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)
extern const VectorKernels INSTRUCTION_SET = {NAME_OF(INSTRUCTION_SET), fletcher32, is_finite, shuffle, unshuffle, stream, MODELS};
