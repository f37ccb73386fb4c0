find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
add_library(lathe_dependencies INTERFACE)
target_link_libraries(lathe_dependencies INTERFACE Threads::Threads fmt::fmt sodium snappy)
