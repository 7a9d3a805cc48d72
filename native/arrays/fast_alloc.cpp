// The fast path of allocation: makes an array in a recently freed block of the same size, as loops
// ask for. `lanewise.runtime.memory.allocator` does all other allocation.
#include "stream/stream.h"

#include <algorithm>

namespace {

constexpr Py_ssize_t depth = 8, max_rank = 8;

// A pool's bytes that aren't in its gaps, and the most of those that arrays have had at once.
struct Usage {
    // The `returned` blocks are among those that are held, but no array has them.
    void note_peak(nb::handle returned) {
        int64_t live = held;
        for (Py_ssize_t i = 0; live > peak && i < PyList_GET_SIZE(returned.ptr()); ++i)
            live -= nb::inst_ptr<Block>(PyList_GET_ITEM(returned.ptr(), i))->size;
        peak = std::max(peak, live);
    }

    int64_t held = 0, peak = 0;
};

bool is_free_for(const Block& block, const Stream* stream) {
    return !block.exported && std::ranges::all_of(block.uses, [&](const Use& use) {
        return use.stream == stream || use.number <= use.stream->finished;
    });
}

// Takes such a block out of the list.
nb::object take(nb::handle returned, int64_t bytes, const Stream* stream) {
    Py_ssize_t count = PyList_GET_SIZE(returned.ptr());
    for (Py_ssize_t i = count - 1; i >= std::max<Py_ssize_t>(count - depth, 0); --i) {
        nb::object found = nb::borrow(PyList_GET_ITEM(returned.ptr(), i));
        Block& block = *nb::inst_ptr<Block>(found);
        if (block.size - bytes >= contract::GRANULE || !is_free_for(block, stream)) continue;
        if (PyList_SetSlice(returned.ptr(), i, i + 1, nullptr)) throw nb::python_error();
        block.requested = bytes;
        for (Use& use : block.uses) use.inherited = true;
        return found;
    }
    return {};
}

// `fast_pools` has, for each device context that is open, its pool's returned blocks, a weak
// reference to what a storage keeps, and the pool's usage.
nb::object fast_alloc(nb::handle type, nb::dict fast_pools, nb::handle devctx, nb::handle sizes,
                      nb::handle dtype) {
    if (devctx.is_none()) devctx = current_devctx();
    nb::object pool = nb::borrow(devctx ? PyDict_GetItem(fast_pools.ptr(), devctx.ptr()) : nullptr);
    Stream* stream = pool ? current_stream(devctx) : nullptr;
    if (!stream || stream->queue->lost) return nb::none();

    nb::tuple shape =
        PyTuple_CheckExact(sizes.ptr()) ? nb::borrow<nb::tuple>(sizes) : nb::make_tuple(sizes);
    Py_ssize_t rank = shape.size();
    if (rank > max_rank) return nb::none();
    int64_t steps[max_rank], bytes = reinterpret_cast<PyArray_Descr*>(dtype.ptr())->elsize;
    for (Py_ssize_t axis = rank; axis--;) {
        PyObject* item = PyTuple_GET_ITEM(shape.ptr(), axis);
        int overflow;
        int64_t size = PyLong_CheckExact(item) ? PyLong_AsLongLongAndOverflow(item, &overflow) : 0;
        steps[axis] = bytes;
        if (size <= 0 || __builtin_mul_overflow(bytes, size, &bytes)) return nb::none();
    }
    nb::tuple strides = nb::steal<nb::tuple>(PyTuple_New(rank));
    if (!strides.ptr()) throw nb::python_error();
    for (Py_ssize_t axis = 0; axis < rank; ++axis)
        PyTuple_SET_ITEM(strides.ptr(), axis, nb::int_(steps[axis]).release().ptr());

    nb::handle returned = PyTuple_GET_ITEM(pool.ptr(), 0);
    nb::object keep = call_python(PyTuple_GET_ITEM(pool.ptr(), 1));
    if (keep.is_none()) return nb::none();
    nb::object block = take(returned, bytes, stream);
    if (!block) return nb::none();
    nb::inst_ptr<Usage>(PyTuple_GET_ITEM(pool.ptr(), 2))->note_peak(returned);
    static nb::handle storage_type = nb::type<Storage>();
    nb::object storage = nb::inst_alloc(storage_type);
    new (nb::inst_ptr<Storage>(storage))
        Storage(block, nb::borrow(returned), keep, true, nb::none());
    nb::inst_mark_ready(storage);
    nb::object array = nb::inst_alloc(type);
    new (nb::inst_ptr<View>(array))
        View(storage, nb::inst_ptr<Block>(block)->address, shape, strides, nb::borrow(dtype));
    nb::inst_mark_ready(array);
    return array;
}

} // namespace

void bind_fast_alloc(nb::module_& m) {
    m.attr("REUSE_DEPTH") = depth;
    nb::class_<Usage>(m, "Usage")
        .def(nb::init<>())
        .def_rw("held", &Usage::held)
        .def_ro("peak", &Usage::peak)
        .def("note_peak", [](Usage& self, nb::list returned) { self.note_peak(returned); });
    m.def("fast_alloc", fast_alloc, "type"_a, "fast_pools"_a, "devctx"_a.none(), "sizes"_a.none(),
          "dtype"_a);
}
