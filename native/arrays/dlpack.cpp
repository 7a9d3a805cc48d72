// DLPack's capsules. This is C++ as a consumer may call the deleter on any thread, without the GIL.
#include "queue/queue.h"

namespace {

struct Tensor {
    Word data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    Word byte_offset;
};

struct Legacy {
    static constexpr const char *name = "dltensor", *used = "used_dltensor";
    Tensor tensor;
    void* context;
    void (*deleter)(Legacy*);
};

struct Versioned {
    static constexpr const char *name = "dltensor_versioned", *used = "used_dltensor_versioned";
    uint32_t major = 1, minor = 0;
    void* context;
    void (*deleter)(Versioned*);
    Word flags;
    Tensor tensor;
};

template <class Managed> struct Export : Managed {
    std::vector<int64_t> sizes, steps;
};

template <class Managed>
nb::object to_capsule(nb::object owner, Word data, std::array<int, 2> device,
                      std::array<uint8_t, 2> type, std::vector<int64_t> shape,
                      std::vector<int64_t> strides, Word flags) {
    auto* made = new Export<Managed>{{}, std::move(shape), std::move(strides)};
    auto [code, bits] = type;
    int ndim = made->sizes.size();
    int64_t *sizes = made->sizes.data(), *steps = made->steps.data();
    made->tensor = {data, device[0], device[1], ndim, code, bits, 1, sizes, steps, 0};
    if constexpr (std::is_same_v<Managed, Versioned>) made->flags = flags;
    made->context = owner.release().ptr();
    made->deleter = [](Managed* self) {
        if (Py_IsInitialized()) {
            PyGILState_STATE state = or_park(PyGILState_Ensure);
            Py_DECREF(static_cast<PyObject*>(self->context));
            PyGILState_Release(state);
        }
        delete static_cast<Export<Managed>*>(self);
    };
    return nb::steal(PyCapsule_New(static_cast<Managed*>(made), Managed::name, [](PyObject* self) {
        if (!PyCapsule_IsValid(self, Managed::name)) return; // a consumer has taken it
        auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::name));
        managed->deleter(managed);
    }));
}

template <class Managed> nb::object from_capsule(nb::handle capsule) {
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
    Word flags = 0;
    if constexpr (std::is_same_v<Managed, Versioned>) {
        if (managed->major != 1) return nb::none();
        flags = managed->flags;
    }
    PyCapsule_SetName(capsule.ptr(), Managed::used);
    nb::capsule owner(managed, [](void* pointer) noexcept {
        if (auto* self = static_cast<Managed*>(pointer); self->deleter) self->deleter(self);
    });
    const Tensor& t = managed->tensor;
    auto numbers = [&](int64_t* first) { return nb::cast(std::vector(first, first + t.ndim)); };
    return nb::make_tuple(owner, t.data + t.byte_offset, std::tuple(t.code, t.bits, t.lanes),
                          numbers(t.shape), t.strides ? numbers(t.strides) : nb::none(), flags);
}

} // namespace

void bind_dlpack(nb::module_& m) {
    m.def("to_legacy_capsule", to_capsule<Legacy>);
    m.def("to_capsule", to_capsule<Versioned>);
    m.def("from_capsule", [](nb::handle capsule) -> nb::object {
        if (PyCapsule_IsValid(capsule.ptr(), Legacy::name)) return from_capsule<Legacy>(capsule);
        if (!PyCapsule_IsValid(capsule.ptr(), Versioned::name)) return nb::none();
        return from_capsule<Versioned>(capsule);
    });
}
