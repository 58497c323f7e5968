cmake_minimum_required(VERSION 3.16)
project(kiln_examples CXX)

find_package(kiln 0.1 REQUIRED)

add_executable(serve serve.cc)
target_link_libraries(serve PRIVATE kiln::kiln ${CMAKE_DL_LIBS})
