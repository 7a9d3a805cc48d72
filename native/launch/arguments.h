// Flattens a launch's arguments into leaves, as of a pytree: its scalars and arrays. It also makes
// a cache key, which is equal for two launches only if `api/launch/arguments.py` gives equal types.
#pragma once

#include "base/small_vector.h"
#include "stream/view.h"

#include <string_view>

struct Leaf {
    Leaf(Word first, Word second) : bits{first, second} {}
    Leaf(const Layout& layout, const View* view, bool writable)
        : bits{layout.address}, shape(layout.shape), strides(layout.strides), dtype(layout.dtype),
          view(view), ndim(layout.ndim), writable(writable) {}
    Layout layout() const { return {bits[0], ndim, shape, strides, dtype}; }

    Word bits[2]; // a scalar's parts, or an array's address
    const int64_t *shape = nullptr, *strides = nullptr;
    PyArray_Descr* dtype = nullptr;
    const View* view = nullptr; // none for a NumPy array
    int ndim = 0;
    bool writable = true;
};

// Whether two numbers have the same type and bits. It is false for a type that is unknown here.
bool is_same_number(PyObject* a, PyObject* b);

struct ArrayType {
    PyArray_Descr* dtype;
    int ndim, unit_axis;
    bool aligned;
};

class Arguments {
public:
    // `fields` maps the dataclasses that Python has seen to their fields' names.
    explicit Arguments(nb::handle fields = {}) : fields_(fields) {}

    // Adds one argument, or returns false if it isn't for the fast path. An object of an unknown
    // type enters the key by its identity, so it hits only if Python has taken it as a constant.
    bool read(PyObject* value, bool constant, int depth = 0);
    // Adds a leaf that is no argument, and so not in the key.
    bool add_scalar(PyObject* value);
    // The same for a global array, if it has the type that the code was compiled for.
    bool add_global(PyObject* value, const ArrayType& type);
    // The arguments, and all that was read from lists, fields and globals.
    nb::object with_held(nb::handle args) const;
    void add_word(Word word) { key_.emplace_back(word); }
    std::string_view key() const { return {(const char*)key_.data(), key_.size() * sizeof(Word)}; }
    // Word by word: memcmp would stall on reading in wide words what was just written in these.
    bool has_key(std::string_view other) const {
        if (other.size() != key_.size() * sizeof(Word)) return false;
        for (size_t i = 0; i < key_.size(); ++i)
            if (std::memcmp(&key_[i], other.data() + i * sizeof(Word), sizeof(Word))) return false;
        return true;
    }

private:
    bool read_view(PyObject* value);
    bool read_other(PyObject* value, bool constant, int depth);
    bool read_attributes(PyObject* value, bool constant);
    void add_identity(void* object);
    void add_array(const Layout& layout, const Traits& traits, const View* view, bool writable);

public:
    nb::handle devctx;              // of the Lanewise arrays
    bool mixed = false;             // whether they have different ones
    bool read_only = false;         // whether any array is read-only
    bool on_host = false;           // whether there is a NumPy array
    bool may_be_ours = false;       // whether a NumPy array is on memory that NumPy didn't allocate
    nb::list* keep_alive = nullptr; // if given, collects the objects whose addresses are in the key
    SmallVector<Leaf, 32> leaves;

private:
    nb::handle fields_;
    std::vector<nb::object> held_; // fields and items, which another thread could replace
    SmallVector<Word, 128> key_;
};
