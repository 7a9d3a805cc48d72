// Device memory, who is using it, and strided views of it.
#pragma once

#include "queue.h"

struct Stream;

// A range of addresses that a stream's command reads or writes.
struct Use {
    Stream* stream;
    Word number, begin, end;
    bool write;
    bool inherited = false; // from the block's previous tenant
};

// One allocation of the driver's. Its uses stay with it in the pool, so whoever gets it next is
// ordered after them like any other writer.
struct Block {
    nb::handle device; // devices are never destroyed
    Word address, size;
    std::vector<Use> uses;

    // A stream that `use` has to wait for first, if there is one.
    Stream* hazard(const Use& use) const;
    void note(const Use& use);
};

// Hands a block back to its free list when the last view of it is gone.
struct Lease {
    Lease(nb::object block, nb::list home);
    Lease(const Lease&) = delete;
    ~Lease();
    nb::object block;
    nb::list home;
};

// The elements of an array of ours or of NumPy's.
struct Layout {
    Word address;
    int ndim;
    const int64_t *shape, *strides;
    PyArray_Descr* dtype;
};

// What kernels are specialised on, other than the dtype and the rank.
struct Traits {
    explicit Traits(const Layout& layout);
    int unit_axis = -1; // the last axis whose elements are adjacent
    int alignment;      // of the address and the strides, as far as the dtype could need it
};

struct View {
    View(nb::object lease, Word address, nb::tuple shape, nb::tuple strides, nb::object dtype);
    View(const View&) = delete;

    nb::object lease;
    nb::tuple shape, strides;
    nb::object dtype;
    Block* block;
    std::vector<int64_t> numbers; // the shape, then the strides
    Layout layout;
    Traits traits;
    Word begin, end; // the bounds of the elements' addresses
};
