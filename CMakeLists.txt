cmake_minimum_required(VERSION 3.18)
project(lanewise LANGUAGES NONE)

function(require found what debian fedora)
  if(NOT found)
    message(FATAL_ERROR " To build Lanewise you need ${what}.\n"
                        "   Debian, Ubuntu: sudo apt install ${debian}\n"
                        "   Fedora, RHEL:   sudo dnf install ${fedora}")
  endif()
endfunction()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Lanewise runs only on Linux, and this is ${CMAKE_SYSTEM_NAME}.")
endif()

include(CheckLanguage)
check_language(CXX)
require("${CMAKE_CXX_COMPILER}" "a C++ compiler, on PATH or named by CXX" g++ gcc-c++)
enable_language(CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <bit>\nint main() { return std::bit_cast<int>(0u); }" HAS_CXX20)
if(NOT HAS_CXX20)
  unset(HAS_CXX20 CACHE)
  require(NO "C++20, which ${CMAKE_CXX_COMPILER} ${CMAKE_CXX_COMPILER_VERSION} lacks. \
Install a newer compiler, and name it in CXX" g++-12 gcc-toolset-12)
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_Interpreter_FOUND)
  require("${Python_Development.Module_FOUND}" "the headers of Python ${Python_VERSION}"
          python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev python3-devel)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
list(FILTER sources EXCLUDE REGEX "/native/mgpu/[^/]*$")
set(contract ${CMAKE_CURRENT_SOURCE_DIR}/native/contract.py
             ${CMAKE_CURRENT_SOURCE_DIR}/src/lanewise/_contract.py)
add_custom_command(OUTPUT contract.h DEPENDS ${contract} VERBATIM
                   COMMAND Python::Interpreter ${contract} contract.h)
nanobind_add_module(_native NB_STATIC NOMINSIZE LTO ${sources} contract.h)
target_compile_options(_native PRIVATE -Wall -Wextra)
target_include_directories(_native PRIVATE native ${CMAKE_CURRENT_BINARY_DIR})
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
