#include "queue/external_kernel.h"
#include "base/arena.h"
#include "stream/stream.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

namespace {

void initialise(ForeignFunction* self, Word handle, std::vector<std::array<Word, 2>> parameters,
                Axes cluster, bool cooperative) {
    new (self) ForeignFunction{{}, parameters, cluster, cooperative};
    self->handle = handle;
    self->co_scheduled = cooperative || cluster[0];
    self->argument_bytes = 0;
    for (auto [offset, size] : parameters)
        self->argument_bytes = std::max<int64_t>(self->argument_bytes, offset + size);
}

// Reads the arguments from an array of pointers to them.
bool read(const ForeignFunction& function, Word pointers, auto& words) {
    words.resize(ceil_div(function.argument_bytes, sizeof(Word)));
    auto* next = reinterpret_cast<const void* const*>(pointers);
    for (auto [offset, size] : function.parameters) {
        if (!next || !*next) return false;
        std::memcpy(reinterpret_cast<char*>(words.data()) + offset, *next++, size);
    }
    return true;
}

std::vector<Word> gather(const ForeignFunction& function, Word pointers) {
    std::vector<Word> words;
    if (!read(function, pointers, words)) throw nb::value_error("an argument's address is null");
    return words;
}

using Places = std::vector<std::array<Word, 2>>;
struct Addresses : std::unordered_set<Word> {};

// Repeats a launch with new arguments. It returns false, for Python to take over, if one of them
// may be an address that it doesn't know.
struct Relaunch {
    bool submit(Stream& stream, Word pointers, nb::handle owner) const {
        Arena arena;
        Command command{Kind::Launch,       std::pmr::vector<Word>(&arena),
                        model.function,     false,
                        model.extent,       model.group,
                        model.shared_bytes, model.scratch_bytes};
        if (!read(static_cast<ForeignFunction&>(*model.function), pointers, command.words))
            return false;
        for (auto [place, number] : places) {
            Word word = command.words[place];
            if (word >= lowest && word != number && !known->contains(word)) return false;
        }
        stream.submit(command, {}, owner, {});
        return true;
    }

    Command model;
    Places places; // the words that may be addresses, each with a value known not to be one
    Word lowest;
    const Addresses* known;
};

} // namespace

void bind_foreign(nb::module_& m) {
    nb::class_<ForeignFunction, Function>(m, "ForeignFunction")
        .def("__init__", initialise)
        .def("gather", gather);
    nb::class_<Addresses>(m, "Addresses")
        .def(nb::init<>())
        .def("add", [](Addresses& self, Word address) { self.insert(address); })
        .def("discard", [](Addresses& self, Word address) { self.erase(address); });
    nb::class_<Relaunch>(m, "Relaunch")
        .def(nb::init<Command, Places, Word, const Addresses*>(), nb::keep_alive<1, 5>())
        .def("submit", &Relaunch::submit);
}
