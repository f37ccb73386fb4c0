# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where graphlathe is installed> && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(edit_graph LANGUAGES CXX)

find_package(graphlathe REQUIRED)

add_executable(edit_graph edit_graph.cpp)
target_link_libraries(edit_graph PRIVATE graphlathe::graphlathe)
