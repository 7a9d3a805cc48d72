// Device memory, who is using it, and strided views of it.
#pragma once

#include "queue/queue.h"

struct Stream;

// A range of addresses that a stream's command reads or writes.
struct Use {
    Stream* stream;
    Word number, begin, end;
    bool write;
    bool inherited = false; // from the block's previous tenant
    bool covered = false;   // by a later write, so that it is enough to wait for that one
    nb::object owner{};     // the stream, once a block has the use
};

// One allocation from a pool, or all the memory that other libraries have lent to a device.
struct Block {
    nb::object devctx; // a device, as one context has it; none if it is lent
    Word address, size;
    Word requested = size;
    bool exported = false; // if so, work that we don't know of may be using it
    std::vector<Use> uses{};

    // An earlier use that `use` has to wait for, if there is one.
    const Use* hazard(const Use& use) const;
    void note(const Use& use);
    void fold_in(Use use);
    void add(Use use);
    // For a write that is ordered after all earlier uses.
    void cover(const Use& write);
};

// Hands a block back to its pool's list, if it has one, when the last view of it is gone.
struct Storage {
    Storage(nb::object block, nb::object home, nb::object keep, bool writable, nb::object borrower,
          nb::object on_write = nb::none(), bool pinned = false)
        : block(block), home(home), keep(keep), borrower(borrower), on_write(on_write),
          writable(writable), pinned(pinned) {}
    Storage(const Storage&) = delete;
    ~Storage();
    nb::object block, home, keep;
    nb::object borrower; // for a loan, the device context. What it keeps must then outlive the work on it.
    nb::object on_write; // for a loan, none or what tells the lender of a write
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

// The addresses of an array's first byte, and of that after its last. Both are 0 if it is empty.
std::pair<Word, Word> bounds_of(const Layout& layout);

struct View {
    View(nb::object storage, Word address, nb::tuple shape, nb::tuple strides, nb::object dtype);
    View(const View&) = delete;
    // Tells the memory's lender, if it wants to know, that the elements are being written.
    void note_write() const;

    nb::object storage;
    nb::tuple shape, strides;
    nb::object dtype;
    Block* block;
    nb::handle devctx;
    std::vector<int64_t> numbers; // the shape, then the strides
    Layout layout;
    Traits traits;
    Word begin, end;     // the bounds of the elements' addresses
    bool writable, lent; // the storage's, where a launch has them at hand
};
