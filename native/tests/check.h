// All that the tests need of a framework: TEST(name) { CHECK(condition); }.
#pragma once
#include <cstdint>
#include <random>

bool add_test(const char* name, void (*test)());

// Ends the program, from any thread.
[[noreturn]] void fail(const char* file, int line, const char* condition);

#define TEST(name)                                                         \
    static void name();                                                    \
    [[maybe_unused]] static const bool has_##name = add_test(#name, name); \
    static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : fail(__FILE__, __LINE__, #__VA_ARGS__))

// The same numbers in every run.
class Dice {
public:
    int64_t below(int64_t end) { return engine() % end; }

private:
    std::mt19937_64 engine;
};
