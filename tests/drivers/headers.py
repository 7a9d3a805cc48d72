"""Asks a C++ compiler what a vendor's header says."""

import ctypes
import subprocess

# Spells a function's parameters: "i4" for an integer of 4 bytes, "f4" for a float, "*" for a
# pointer, followed by what it points to if that is a number or a pointer.
SPELLING = """
#include <iostream>
#include <string>
#include <type_traits>

template <class T> std::string spell() {
    if constexpr (std::is_pointer_v<T>)
        return "*" + spell<std::remove_cv_t<std::remove_pointer_t<T>>>();
    else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>)
        return (std::is_floating_point_v<T> ? "f" : "i") + std::to_string(sizeof(T));
    else
        return "";
}

template <class Status, class... P> std::string parameters(Status (*)(P...)) {
    static_assert(std::is_enum_v<Status> && sizeof(Status) == sizeof(int));
    return ((spell<P>() + " ") + ... + std::string());
}

#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)
"""


def spell(kind):
    if kind is ctypes.c_void_p:
        return "*"
    if kind is ctypes.c_char_p:
        return "*i1"
    if issubclass(kind, ctypes.Structure):
        return ""
    if issubclass(kind, ctypes._Pointer):
        return "*" + spell(kind._type_)
    return f"{'f' if kind is ctypes.c_float else 'i'}{ctypes.sizeof(kind)}"


def ask(header, options, folder, constants, functions):
    """For each constant its value, and for each function its symbol and its parameters."""
    lines = [f'"{name} " << long({name})' for name in constants]
    lines += [
        f'"{name} " SYMBOL({name}) " " << parameters(decltype(&{name})())' for name in functions
    ]
    body = "".join(f"std::cout << {line} << std::endl;\n" for line in lines)
    (folder / "ask.cpp").write_text(f"#include <{header}>{SPELLING}\nint main() {{\n{body}}}\n")
    subprocess.run(["c++", "-std=c++17", *options, "ask.cpp", "-o", "ask"], cwd=folder, check=True)
    answers = subprocess.run([folder / "ask"], capture_output=True, text=True, check=True).stdout
    return {name: words for name, *words in map(str.split, answers.splitlines())}
