#include "stream/view.h"
#include "stream/stream.h"

#include <algorithm>
#include <numeric>

namespace {

constexpr size_t max_uses = 16;

std::vector<int64_t> concatenate(const nb::tuple& shape, const nb::tuple& strides) {
    std::vector<int64_t> numbers;
    numbers.reserve(2 * shape.size());
    for (nb::handle size : shape) numbers.push_back(nb::cast<int64_t>(size));
    for (nb::handle stride : strides) numbers.push_back(nb::cast<int64_t>(stride));
    return numbers;
}

// The commands that the host must wait for, before it reads or writes a range of addresses.
nb::list conflicts(const Block& block, Word begin, Word end, bool write) {
    nb::list found;
    for (const Use& use : std::vector(block.uses)) // a copy, as the collector may run
        if ((write || (use.write && !use.inherited)) && use.begin < end && begin < use.end &&
            use.number > use.stream->finished)
            found.append(nb::make_tuple(use.stream->self, use.number));
    return found;
}

} // namespace

const Use* Block::hazard(const Use& use) const {
    for (const Use& old : uses)
        if (old.stream != use.stream && !old.covered && (old.write || use.write) &&
            old.begin < use.end && use.begin < old.end &&
            !use.stream->is_after(*old.stream, old.number))
            return &old;
    return nullptr;
}

void Block::cover(const Use& write) {
    for (Use& old : uses) old.covered |= write.begin <= old.begin && old.end <= write.end;
}

void Block::note(const Use& latest) {
    for (Use& old : uses) {
        if (old.stream != latest.stream || old.write != latest.write || old.begin != latest.begin ||
            old.end != latest.end)
            continue;
        old.number = latest.number;
        old.inherited = old.covered = false;
        return;
    }
    fold_in(latest);
}

// Folding a stream's uses into one can only add waits, and it keeps the list short.
[[gnu::noinline]] void Block::fold_in(Use use) {
    bool fold = uses.size() >= max_uses;
    std::erase_if(uses, [&](const Use& old) {
        if (old.number <= old.stream->finished) return true;
        if (old.stream != use.stream || old.write > use.write) return false;
        if (fold && old.write == use.write) {
            use.begin = std::min(use.begin, old.begin);
            use.end = std::max(use.end, old.end);
        }
        return use.begin <= old.begin && old.end <= use.end;
    });
    add(use);
}

void Block::add(Use use) {
    use.owner = nb::borrow(use.stream->self);
    uses.push_back(std::move(use));
}

Storage::~Storage() {
    if (home.is_none()) return;
    Block& freed = *nb::inst_ptr<Block>(block);
    ++freed.serial;
    std::exchange(freed.failures, {});
    if (PyList_Append(home.ptr(), block.ptr())) PyErr_Clear();
}

Traits::Traits(const Layout& layout) {
    // Even a record that NumPy calls packed may have all its fields aligned.
    Word bits = layout.address | (layout.dtype->type_num == NPY_VOID ? 8 : layout.dtype->alignment);
    for (int axis = 0; axis < layout.ndim; ++axis) {
        if (layout.shape[axis] <= 1) continue;
        bits |= layout.strides[axis];
        if (layout.strides[axis] == layout.dtype->elsize) unit_axis = axis;
    }
    // A last axis of one element counts too, or small arrays would need code of their own.
    if (unit_axis < 0 && layout.ndim && layout.shape[layout.ndim - 1] <= 1)
        unit_axis = layout.ndim - 1;
    alignment = bits & -bits;
}

std::pair<Word, Word> bounds_of(const Layout& layout) {
    Word begin = layout.address, end = begin + layout.dtype->elsize;
    for (int axis = 0; axis < layout.ndim; ++axis) {
        if (!layout.shape[axis]) return {0, 0};
        int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
        (reach < 0 ? begin : end) += reach;
    }
    return {begin, end};
}

View::View(nb::object storage, Word address, nb::tuple shape, nb::tuple strides, nb::object dtype)
    : storage(storage), shape(shape), strides(strides), dtype(dtype),
      block(&nb::cast<Block&>(nb::cast<Storage&>(storage).block)),
      numbers(concatenate(shape, strides)),
      layout{address, int(shape.size()), numbers.data(), numbers.data() + shape.size(),
             reinterpret_cast<PyArray_Descr*>(dtype.ptr())},
      traits(layout), writable(nb::inst_ptr<Storage>(storage)->writable) {
    nb::handle borrower = nb::inst_ptr<Storage>(storage)->borrower;
    is_external = !borrower.is_none();
    devctx = is_external ? borrower : block->devctx;
    std::tie(begin, end) = bounds_of(layout);
}

void View::note_write() const {
    nb::handle on_write = nb::inst_ptr<Storage>(storage)->on_write;
    if (!on_write.is_none()) call_python(on_write);
}

void bind_view(nb::module_& m) {
    nb::class_<Block>(m, "Block")
        .def(
            "__init__",
            [](Block* self, nb::object devctx, Word address, Word size) {
                new (self) Block{devctx, address, size};
            },
            "devctx"_a.none(), "address"_a, "size"_a)
        .def_ro("devctx", &Block::devctx)
        .def_ro("address", &Block::address)
        .def_ro("size", &Block::size)
        .def_rw("requested", &Block::requested)
        .def_rw("exported", &Block::exported)
        .def_ro("serial", &Block::serial)
        .def_prop_rw(
            "failures", [](Block& self) { return self.failures ? self.failures : nb::none(); },
            [](Block& self, nb::object value) {
                std::exchange(self.failures, value.is_none() ? nb::object() : value);
            },
            "value"_a.none())
        .def("conflicts", conflicts)
        .def("inherit",
             [](Block& self, Stream& stream, Word number) {
                 self.add({&stream, number, self.address, self.address + self.size, true, true});
             })
        .def("users", [](const Block& self) { return conflicts(self, 0, UINT64_MAX, true); });

    nb::class_<Storage>(m, "Storage", nb::is_weak_referenceable())
        .def(nb::init<nb::object, nb::object, nb::object, bool, nb::object, nb::object, bool>(),
             "block"_a, "home"_a.none(), "keep"_a.none(), "writable"_a = true,
             "borrower"_a = nb::none(), "on_write"_a = nb::none(), "pinned"_a = false)
        .def_ro("block", &Storage::block)
        .def_ro("keep", &Storage::keep)
        .def_ro("writable", &Storage::writable)
        .def_ro("pinned", &Storage::pinned);

    nb::class_<View>(m, "View", nb::is_weak_referenceable())
        .def(nb::init<nb::object, Word, nb::tuple, nb::tuple, nb::object>())
        .def_ro("_storage", &View::storage)
        .def_ro("shape", &View::shape, "The number of elements along each axis.")
        .def_ro("strides", &View::strides, "The step along each axis, in bytes.")
        .def_ro("dtype", &View::dtype, "The elements' NumPy dtype.")
        .def_prop_ro(
            "size",
            [](const View& self) {
                const int64_t* shape = self.layout.shape;
                return std::accumulate(shape, shape + self.layout.ndim, Word(1), std::multiplies());
            },
            "The number of elements.")
        .def_prop_ro(
            "ptr", [](const View& self) { return self.layout.address; },
            "The address of the first element, in the device's memory.")
        .def_prop_ro("_devctx", [](const View& self) { return nb::borrow(self.devctx); })
        .def_prop_ro("_bounds", [](const View& self) { return std::tuple(self.begin, self.end); })
        .def_prop_ro("_is_dense", &View::is_dense)
        .def("_note_write", &View::note_write)
        .def("_conflicts", [](const View& self, bool write) {
            return conflicts(*self.block, self.begin, self.end, write);
        });
}
