# A wheel holds code of these libraries, so it carries their licences. They are taken from where they were installed.

option(LATHE_NEED_LICENCES "Stop where a licence is missing, for a wheel that is to be handed on" OFF)

# `ARGN` are patterns for the places where the text may be.
function(lathe_install_licence library)
  file(GLOB found ${ARGN})
  if(found)
    list(GET found 0 text)
    file(REAL_PATH ${text} text)
    install(FILES ${text} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled RENAME ${library}.txt
            COMPONENT python EXCLUDE_FROM_ALL)
  elseif(LATHE_NEED_LICENCES)
    message(FATAL_ERROR "The licence of ${library} is in none of these places: ${ARGN}")
  endif()
endfunction()

# Homebrew's formula, then Debian's package.
set(libraries cli11 flatbuffers fmt libsodium nlohmann-json protozero snappy xxhash)
set(packages libcli11 libflatbuffers libfmt libsodium nlohmann-json3 libprotozero libsnappy libxxhash)
foreach(library package IN ZIP_LISTS libraries packages)
  set(formula ${LATHE_libsodium_INCLUDE}/../opt/${library})
  lathe_install_licence(${library} /usr/share/doc/${package}-dev/copyright ${formula}/LICENSE* ${formula}/COPYING)
endforeach()

cmake_path(GET nanobind_ROOT PARENT_PATH nanobind)
lathe_install_licence(nanobind ${nanobind}-*.dist-info/licenses/LICENSE ${nanobind}-*.dist-info/LICENSE)
# nanobind brings robin-map with no licence file; its header starts with the text.
lathe_install_licence(robin-map ${nanobind}/ext/robin_map/include/tsl/robin_growth_policy.h)
