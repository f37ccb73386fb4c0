# The libraries come from the system's packages. `lathe_dependencies` carries them all.

find_package(Threads REQUIRED)
find_package(fmt QUIET)
add_library(lathe_dependencies INTERFACE)
target_link_libraries(lathe_dependencies INTERFACE Threads::Threads)
set(missing "")

# Finds `header`, or notes `name` as missing.
function(lathe_need_header name header)
  find_path(LATHE_${name}_INCLUDE ${header})
  if(LATHE_${name}_INCLUDE)
    target_include_directories(lathe_dependencies SYSTEM INTERFACE ${LATHE_${name}_INCLUDE})
  else()
    set(missing ${missing} ${name} PARENT_SCOPE)
  endif()
endfunction()

# Programs take the static build where there is one, so that the command starts fast and can be copied anywhere.
# Shared objects cannot: Debian's static builds are not position-independent.
function(lathe_need_library name library)
  find_library(LATHE_${name}_LIBRARY ${library})
  find_library(LATHE_${name}_ARCHIVE NAMES lib${library}.a ${library})
  if(LATHE_${name}_LIBRARY)
    set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
    target_link_libraries(lathe_dependencies INTERFACE
      "$<IF:${is_program},${LATHE_${name}_ARCHIVE},${LATHE_${name}_LIBRARY}>")
  else()
    set(missing ${missing} ${name} PARENT_SCOPE)
  endif()
endfunction()

lathe_need_header(CLI11 CLI/CLI.hpp)
lathe_need_header(FlatBuffers flatbuffers/flatbuffers.h)
lathe_need_header(libsodium sodium.h)
lathe_need_header(nlohmann-json nlohmann/json.hpp)
lathe_need_header(protozero protozero/varint.hpp)
lathe_need_header(Snappy snappy.h)
lathe_need_header(xxHash xxhash.h)
lathe_need_library(libsodium sodium)
lathe_need_library(Snappy snappy)
if(NOT fmt_FOUND)
  list(APPEND missing fmt)
endif()

if(missing)
  list(REMOVE_DUPLICATES missing)
  list(JOIN missing ", " missing)
  execute_process(COMMAND sh ${PROJECT_SOURCE_DIR}/tools/system_packages.sh --print OUTPUT_VARIABLE command)
  message(FATAL_ERROR "graphlathe needs these libraries, which are not installed: ${missing}.\n"
                      "Run `make setup` in a checkout, or install them yourself:\n  ${command}")
endif()

# fmt is linked statically too. Its header-only mode would add seconds to every file, so it is the last resort.
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL STATIC_LIBRARY)
  target_link_libraries(lathe_dependencies INTERFACE fmt::fmt)
elseif(fmt_VERSION MATCHES "^9\\.")
  add_library(lathe_fmt STATIC cmake/fmt_library.cpp)
  set_target_properties(lathe_fmt PROPERTIES UNITY_BUILD OFF)
  target_include_directories(lathe_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(lathe_dependencies INTERFACE lathe_fmt)
else()
  target_link_libraries(lathe_dependencies INTERFACE fmt::fmt-header-only)
endif()
