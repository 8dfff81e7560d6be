// Runs the tests whose names contain the argument, or all of them, up to the first that fails.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/check.h"

namespace {

constexpr int SECONDS_OF_A_HANG = 600;

struct Test {
    const char* name;
    void (*run)();
};

std::vector<Test>& all_tests() {
    static std::vector<Test> tests;
    return tests;
}

}  // namespace

bool add_test(const char* name, void (*test)()) {
    all_tests().push_back({name, test});
    return true;
}

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    std::_Exit(EXIT_FAILURE);
}

int main(int count, char** arguments) {
    alarm(SECONDS_OF_A_HANG);
    const char* const wanted = count > 1 ? arguments[1] : "";
    int passed = 0;
    for (const Test& test : all_tests()) {
        if (!strstr(test.name, wanted))
            continue;
        fprintf(stderr, "%s\n", test.name);
        test.run();
        ++passed;
    }
    printf("%d native tests passed\n", passed);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
