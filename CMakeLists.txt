# Builds gpulog.native and the HDF5 plug-in. pip runs this through scikit-build-core; see
# pyproject.toml.
cmake_minimum_required(VERSION 3.26...4.1)
project(gpulog LANGUAGES CXX)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})

function(ask_python answer program)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "${program}"
    OUTPUT_VARIABLE ${answer} OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE ${answer})
endfunction()

# The models' flags are in a file that load_model reads too, so that both give the same bits.
set(flags_file "${PROJECT_SOURCE_DIR}/kernels/models/flags.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${flags_file}")
function(read_flags list keys)
  ask_python(${list} "import tomllib
print(*tomllib.load(open(r'''${flags_file}''', 'rb'))${keys}, sep=';')")
  return(PROPAGATE ${list})
endfunction()

read_flags(common_flags "['common']")
add_compile_options(-Wall -Wextra -O2 -fwrapv -pthread ${common_flags})
include_directories(native kernels gpulog/include)
set(SANITIZE "" CACHE STRING "the sanitizers to build with, as in address,undefined")
if(SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${SANITIZE})
  add_link_options(-fsanitize=${SANITIZE})
  # Forced inlining of the models would take minutes to compile with a sanitizer.
  set(last_simd_flags "SHELL:-O1 -Dalways_inline=unused")
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

# The core has no Python header on its path.
file(GLOB core_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" native/*/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "^native/(fuzz|plugin|python|tests)/")
list(REMOVE_ITEM core_sources native/simd/vector_kernels.cpp native/simd/delta_codec.cpp)
add_library(core STATIC ${core_sources})
set_source_files_properties(native/append/host_windows.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

set(instruction_sets base)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  read_flags(instruction_sets "['instruction_sets']")
endif()
foreach(name IN LISTS instruction_sets)
  read_flags(flags "['instruction_sets']['${name}']")
  add_library(simd_${name} OBJECT native/simd/vector_kernels.cpp)
  target_compile_options(simd_${name} PRIVATE -DINSTRUCTION_SET=${name} ${flags} ${last_simd_flags})
  add_library(delta_${name} OBJECT native/simd/delta_codec.cpp)
  target_compile_options(delta_${name} PRIVATE -DINSTRUCTION_SET=${name} ${flags} ${last_simd_flags})
  target_link_libraries(core PRIVATE simd_${name} delta_${name})
  list(APPEND delta_builds delta_${name})
endforeach()

# HDF5 loads only files whose names begin with "lib". It needs no C++ runtime, so it is given none.
add_library(gpulog_delta MODULE native/plugin/hdf5_filter.cpp)
target_link_libraries(gpulog_delta PRIVATE ${delta_builds})
target_link_options(gpulog_delta BEFORE PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--as-needed>)

# nanobind's own CMake functions would choose other flags, and compile it as a dozen files.
ask_python(nanobind "import nanobind, os; print(os.path.dirname(nanobind.include_dir()))")
set(nanobind_source "${nanobind}/src/nb_combined.cpp")
set_source_files_properties("${nanobind_source}" PROPERTIES COMPILE_OPTIONS "-w;-DNB_COMPACT_ASSERTIONS")

file(GLOB python_sources CONFIGURE_DEPENDS native/python/*.cpp)
if(SKBUILD_SABI_VERSION)
  set(stable_abi USE_SABI ${SKBUILD_SABI_VERSION})
endif()
Python_add_library(native MODULE ${stable_abi} WITH_SOABI "${nanobind_source}" ${python_sources})
target_include_directories(native SYSTEM PRIVATE "${nanobind}/include" "${nanobind}/ext/robin_map/include")
target_link_libraries(native PRIVATE core)

if(SKBUILD_STATE STREQUAL editable)
  # The checkout is the package: the module lies in it, so a rebuild needs no new install.
  set_target_properties(native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/gpulog")
  set_target_properties(gpulog_delta PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/gpulog/hdf5plugin")
  file(WRITE "${PROJECT_BINARY_DIR}/gpulog.pth" "${PROJECT_SOURCE_DIR}\n")
  install(FILES "${PROJECT_BINARY_DIR}/gpulog.pth" DESTINATION .)
else()
  install(TARGETS native DESTINATION gpulog)
  install(TARGETS gpulog_delta DESTINATION gpulog/hdf5plugin)
  install(DIRECTORY kernels/device kernels/models DESTINATION gpulog/kernels)
endif()

add_subdirectory(native/tests EXCLUDE_FROM_ALL)
add_subdirectory(native/fuzz EXCLUDE_FROM_ALL)
