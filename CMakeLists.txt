cmake_minimum_required(VERSION 3.18)
project(lanewise LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_STATIC NOMINSIZE LTO ${sources})
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads)

install(TARGETS _native LIBRARY DESTINATION lanewise)
