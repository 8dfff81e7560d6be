# One program, which tests the core with no Python.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(native_tests ${sources})
target_link_libraries(native_tests PRIVATE core)
