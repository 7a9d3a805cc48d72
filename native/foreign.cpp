#include "foreign.h"

#include <algorithm>
#include <cstring>

namespace {

void initialise(ForeignFunction* self, Word handle, std::vector<std::array<Word, 2>> parameters,
                Axes cluster, bool cooperative) {
    new (self) ForeignFunction{{}, parameters, cluster, cooperative};
    self->handle = handle;
    self->together = cooperative || cluster[0];
    self->argument_bytes = 0;
    for (auto [offset, size] : parameters)
        self->argument_bytes = std::max<int64_t>(self->argument_bytes, offset + size);
}

// Reads the arguments from an array of pointers to them.
std::vector<Word> gather(const ForeignFunction& function, Word pointers) {
    std::vector<Word> words(ceil_div(function.argument_bytes, sizeof(Word)));
    auto* next = reinterpret_cast<const void* const*>(pointers);
    for (auto [offset, size] : function.parameters) {
        if (!next || !*next) throw nb::value_error("the address of an argument is null");
        std::memcpy(reinterpret_cast<char*>(words.data()) + offset, *next++, size);
    }
    return words;
}

} // namespace

void bind_foreign(nb::module_& m) {
    nb::class_<ForeignFunction, Function>(m, "ForeignFunction")
        .def("__init__", initialise)
        .def("gather", gather);
}
