# What is made of the core: the command, the shared library and the Python package.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/version.h CONTENT "#pragma once\n#define LATHE_VERSION \"${PROJECT_VERSION}\"\n")

# Writes `macro(NAME)` for each file NAME`suffix`.cpp of `sources`, so that adding a file is all it takes.
function(lathe_list_files output macro suffix sources)
  set(lines "")
  foreach(source IN LISTS sources)
    if(source MATCHES "/([a-z0-9_]+)${suffix}\\.cpp$")
      string(APPEND lines "${macro}(${CMAKE_MATCH_1})\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/${output} CONTENT "${lines}")
endfunction()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
lathe_list_files(commands.inc LATHE_COMMANDS _commands "${cli_sources}")
add_executable(lathe_command ${cli_sources})
set_target_properties(lathe_command PROPERTIES OUTPUT_NAME graphlathe)
target_include_directories(lathe_command PRIVATE ${generated})
target_link_libraries(lathe_command PRIVATE lathe_core)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Loading the shared C++ runtime takes longer than simplifying a small model.
  target_link_options(lathe_command PRIVATE "$<$<CONFIG:Release>:-static-libstdc++;-static-libgcc>")
endif()

if(SKBUILD)
  install(TARGETS lathe_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python EXCLUDE_FROM_ALL)
endif()

add_library(graphlathe SHARED)
target_link_libraries(graphlathe PRIVATE lathe_core)
target_include_directories(graphlathe INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(graphlathe INTERFACE cxx_std_20)
# Option structs grow, which keeps programs compiling but changes their layout. So the soname has the minor version.
set_target_properties(graphlathe PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINKER_LANGUAGE CXX)
add_library(graphlathe::graphlathe ALIAS graphlathe)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/graphlathe)
write_basic_package_version_file(${generated}/graphlathe-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS lathe_command)
install(TARGETS graphlathe EXPORT graphlathe)
install(DIRECTORY include/graphlathe TYPE INCLUDE)
install(EXPORT graphlathe NAMESPACE graphlathe:: FILE graphlathe-config.cmake DESTINATION ${package_dir})
install(FILES ${generated}/graphlathe-config-version.cmake DESTINATION ${package_dir})

if(LATHE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
  if(NOT nanobind_FOUND)
    message(FATAL_ERROR "The Python module needs nanobind. Run `make setup`, or:\n"
                        "  ${Python_EXECUTABLE} -m pip install nanobind")
  endif()

  file(GLOB binding_sources CONFIGURE_DEPENDS python/src/*.cpp)
  lathe_list_files(bindings.inc LATHE_BINDINGS _bindings "${binding_sources}")
  nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${binding_sources})
  get_target_property(nanobind_library _native LINK_LIBRARIES)
  set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(_native PRIVATE ${generated})
  target_link_libraries(_native PRIVATE lathe_core)

  if(SKBUILD)
    install(TARGETS _native DESTINATION graphlathe COMPONENT python EXCLUDE_FROM_ALL)
    include(cmake/licences.cmake)
  else()
    # The package can be imported from the build folder. Its files are links, so an edit needs no build.
    set(staged ${PROJECT_BINARY_DIR}/python/graphlathe)
    set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${staged})
    file(MAKE_DIRECTORY ${staged})
    file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/graphlathe python/graphlathe/*)
    list(REMOVE_ITEM entries __pycache__)
    foreach(entry IN LISTS entries)
      file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/graphlathe/${entry} ${staged}/${entry} SYMBOLIC)
    endforeach()
  endif()
endif()
