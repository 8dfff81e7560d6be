#include <cmath>
#include <string>
#include <vector>

#include "tests/check.h"
#include "tests/layouts.h"

namespace {

constexpr char UNTOUCHED = 0;

std::vector<char> random_bytes(int64_t size) {
    Dice dice;
    std::vector<char> bytes(size);
    for (char& byte : bytes)
        byte = 1 + dice.below(127);
    return bytes;
}

// Stores all rows but the first and the last, and compares with placing them byte by byte.
void check_flat_rows(int64_t height, int64_t row_bytes, int64_t width, int64_t pitch) {
    const BandLayout layout = flat_layout(height, row_bytes, width);
    const int64_t count = height - 2;
    const std::vector<char> rows = random_bytes(count * row_bytes);
    std::vector<char> expected(layout.chunks * pitch, UNTOUCHED);
    for (int64_t row = 0; row < count; ++row) {
        for (int64_t byte = 0; byte < row_bytes; ++byte) {
            const int64_t place = byte / width * pitch + (1 + row) * width + byte % width;
            expected[place] = rows[row * row_bytes + byte];
        }
    }
    std::vector<char> band(layout.bytes(), UNTOUCHED);
    layout.scatter(band.data(), 1, rows.data(), count);
    CHECK(band == expected);
    std::vector<char> gathered(rows.size());
    layout.gather(band.data(), 1, gathered.data(), count);
    CHECK(gathered == rows);
}

int64_t whole_pages(int64_t bytes) {
    int64_t size = 0;
    while (size < bytes)
        size += PAGE;
    return size;
}

}  // namespace

TEST(a_band_of_small_chunks_pads_each_to_16_bytes) {
    check_flat_rows(5, 7, 7, 48);
    check_flat_rows(5, 7, 9, 48);
    check_flat_rows(5, 21, 7, 48);
    check_flat_rows(4, 19, 8, 32);
}

TEST(a_band_of_large_chunks_pads_each_to_a_page) {
    check_flat_rows(53, 5001, 5001, whole_pages(53 * 5001));
    check_flat_rows(53, 14'500, 5001, whole_pages(53 * 5001));
}

TEST(a_band_holds_rows_that_are_cut_along_their_second_axis) {
    // Rows of 2 x 3 bytes, in chunks of 2 x 2.
    const BandLayout layout{{2, 2, 4}, 6, {{0, 0, 0, 2}, {2, 1, 0, 1}, {3, 0, 2, 2}, {5, 1, 2, 1}}};
    std::string band(layout.bytes(), '.');
    layout.scatter(band.data(), 0, "abcdefABCDEF", 2);
    CHECK(band == "abdeABDE........c.f.C.F.........");
    std::string row(6, '.');
    layout.gather(band.data(), 1, row.data(), 1);
    CHECK(row == "ABCDEF");
}

TEST(a_band_finds_a_nan_only_among_the_rows_that_are_asked_for) {
    constexpr int64_t HEIGHT = 5;
    constexpr int64_t COLUMNS = 7;
    const BandLayout layout = flat_layout(HEIGHT, COLUMNS * sizeof(float), 3 * sizeof(float));
    for (int64_t bad = 0; bad < HEIGHT * COLUMNS; ++bad) {
        std::vector<float> rows(HEIGHT * COLUMNS, 1);
        rows[bad] = NAN;
        std::vector<char> band(layout.bytes());
        layout.scatter(band.data(), 0, reinterpret_cast<const char*>(rows.data()), HEIGHT);
        const int64_t bad_row = bad / COLUMNS;
        CHECK(layout.is_finite(band.data(), 1, 4, sizeof(float)) == (bad_row < 1 || bad_row >= 4));
    }
}
