// Device memory, who is using it, and strided views of it.
#pragma once

#include "queue/queue.h"

struct Stream;

// A range of addresses that a stream's command reads or writes.
struct Use {
    Stream* stream;
    Word number, begin, end;
    bool write;
    bool inherited = false; // from the array that had these bytes before
    bool covered = false;   // by a later write, so that it is enough to wait for that one
    nb::object owner{};     // the stream, once a block has the use
};

// One allocation from a pool, or all of a device's external memory (other libraries').
struct Block {
    nb::object devctx; // None for external memory
    Word address, size;
    Word requested = size;
    bool exported = false; // if so, work that we don't know of may be using it
    std::vector<Use> uses{};
    Word serial = 0;       // how many arrays have had it before
    nb::object failures{}; // null, or the ranges that failures have reached: see `taints.py`

    // An earlier use that `use` has to wait for, if there is one.
    const Use* hazard(const Use& use) const;
    void note(const Use& use);
    void fold_in(Use use);
    void add(Use use);
    // For a write that is ordered after all earlier uses.
    void cover(const Use& write);
};

// The memory that views share. Its block returns to `home`, a pool's list, after the last of them.
struct Storage {
    Storage(nb::object block, nb::object home, nb::object keep, bool writable, nb::object borrower,
            nb::object on_write = nb::none(), bool pinned = false)
        : block(block), home(home), keep(keep), borrower(borrower), on_write(on_write),
          writable(writable), pinned(pinned) {}
    Storage(const Storage&) = delete;
    ~Storage();
    nb::object block, home, keep;
    nb::object borrower; // for external memory, the device context that imported it
    nb::object on_write; // for external memory, None or what tells its owner of a write
    bool writable;
    bool pinned; // whether it is known to be pinned host memory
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

// The addresses of an array's first byte and of one past its last. Both are 0 if it is empty.
std::pair<Word, Word> bounds_of(const Layout& layout);

struct View {
    View(nb::object storage, Word address, nb::tuple shape, nb::tuple strides, nb::object dtype);
    View(const View&) = delete;
    // Tells the memory's owner, if it wants to know, that the elements are being written.
    void note_write() const;
    // Whether the elements fill their bounds.
    bool is_dense() const {
        Word bytes = layout.dtype->elsize;
        for (int axis = 0; axis < layout.ndim; ++axis) bytes *= layout.shape[axis];
        return bytes == end - begin;
    }

    nb::object storage;
    nb::tuple shape, strides;
    nb::object dtype;
    Block* block;
    nb::handle devctx;
    std::vector<int64_t> numbers; // the shape, then the strides
    Layout layout;
    Traits traits;
    Word begin, end;            // the bounds of the elements' addresses
    bool writable, is_external; // copied from the storage, for the launch path
};
