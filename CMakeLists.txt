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

# It has Python's headers and not its library. With no soname, a program finds it by its path.
file(GLOB sources CONFIGURE_DEPENDS native/mgpu/*.cpp)
add_library(lanewise_mgpu MODULE ${sources})
set_target_properties(lanewise_mgpu PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(lanewise_mgpu PRIVATE -Wall -Wextra)
target_include_directories(lanewise_mgpu SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(lanewise_mgpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(lanewise_mgpu PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)

install(TARGETS _native lanewise_mgpu LIBRARY DESTINATION lanewise)
