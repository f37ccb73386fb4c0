cmake_minimum_required(VERSION 3.25)
project(graphlathe VERSION 0.1.0 LANGUAGES CXX)

option(LATHE_TESTS "Build the C++ tests" OFF)
option(LATHE_PYTHON "Build the Python module" OFF)
option(LATHE_FUZZ "Build the fuzzer, which needs Clang and the flags of the preset `fuzz`" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(CMAKE_UNITY_BUILD "Compile each folder as one file: quicker from cold, slower after an edit" ON)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "/ccache$")
  # With paths relative to the sources, a copy of them elsewhere (as pip makes) finds the same entries.
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
endif()

# A fused multiply-add would make folded constants depend on the processor.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno $<$<CONFIG:Release>:-ftree-vectorize>)

include(cmake/dependencies.cmake)

# Everything but the command line, as objects: the library, the Python module and the tests each link them.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(lathe_core OBJECT ${core_sources})
target_include_directories(lathe_core PUBLIC include src PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(lathe_core PUBLIC lathe_dependencies)
include(cmake/embed_rules.cmake)
include(cmake/products.cmake)

if(LATHE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*_test.cpp)
  add_executable(lathe_tests ${test_sources})
  target_link_libraries(lathe_tests PRIVATE lathe_core GTest::gtest_main rapidcheck)
  add_test(NAME lathe_tests COMMAND lathe_tests)
endif()

if(LATHE_FUZZ)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
  add_executable(lathe_fuzz ${fuzz_sources})
  set_target_properties(lathe_fuzz PROPERTIES UNITY_BUILD OFF)
  # Coverage of the fuzzer's own code would only mislead it.
  target_compile_options(lathe_fuzz PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_options(lathe_fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(lathe_fuzz PRIVATE lathe_core)
endif()

# A unity build has one file for each folder, so the private names of a folder's files must differ.
foreach(target lathe_core lathe_command lathe_tests _native)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(GET source PARENT_PATH folder)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endif()
endforeach()
