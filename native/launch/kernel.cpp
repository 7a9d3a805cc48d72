// `kernel[...]`, `kernel.over(...)` and the call that follows, for launches that are cached.
//
// Everything else goes to these methods of the Python subclass, which define the behaviour:
// `_in_groups`, `_over`, `_launch` and `_compile`.
#include "launch/plan.h"
#include "launch/sizes.h"
#include "stream/stream.h"

#include <algorithm>
#include <map>
#include <string>

namespace {

constexpr size_t max_keys = 4096;

const Block* host_external; // all host memory that is imported from other libraries

struct Entry {
    LaunchPlan* plan;
    nb::handle versions;  // a list of plans to try next, each for other values of the globals
    nb::handle constants; // guards on the constants that are in the key by identity, if any
};

struct Kernel {
    // Each borrows from the Python subclass, where the garbage collector can see it.
    nb::handle function, fields;
    nb::handle keep_alive;      // for each key, its entry and what watches the objects in it
    std::vector<char> constant; // for each parameter
    bool positional;            // whether all parameters are, so that a call needs no binding
    std::map<std::string, Entry, std::less<>> plans{};
    decltype(plans)::value_type* last_plan{};
    nb::object spare{}; // the last launch that was dropped, with no reference to the kernel
};

using Values = std::span<PyObject* const>;

Values items_of(PyObject* tuple) { return {&PyTuple_GET_ITEM(tuple, 0), size_t(Py_SIZE(tuple))}; }

nb::object tuple_of(Values values) {
    nb::object tuple = nb::steal(PyTuple_New(values.size()));
    if (!tuple) throw nb::python_error();
    for (size_t i = 0; i < values.size(); ++i)
        PyTuple_SET_ITEM(tuple.ptr(), i, Py_NewRef(values[i]));
    return tuple;
}

PyObject* call(PyObject* self, PyObject* const* args, size_t count, PyObject* names);

struct Launch {
    nb::object kernel;
    Geometry geometry;
    nb::object stream = nb::none(), device = nb::none();
    nb::object impl = nb::none(); // the implementation of `stream`
    nb::object key{};             // what `kernel[...]` last gave this launch for
    bool is_reusable = false;
    vectorcallfunc entry = call;
};

// Most loops ask for the same sizes again and again.
nb::object reuse(nb::handle self, Kernel& kernel) {
    nb::inst_ptr<Launch>(kernel.spare)->kernel = nb::borrow(self);
    return std::move(kernel.spare);
}

nb::object sized(nb::handle self, Geometry& geometry) {
    Kernel& kernel = *nb::inst_ptr<Kernel>(self);
    if (kernel.spare && nb::inst_ptr<Launch>(kernel.spare)->geometry.is_like(geometry))
        return reuse(self, kernel);
    nb::object launch = nb::cast(Launch{nb::borrow(self), std::move(geometry)});
    nb::inst_ptr<Launch>(launch)->is_reusable = true;
    return launch;
}

destructor destroy_launch;

// A kernel that held a whole launch would be in a cycle, and so would outlive its last reference,
// along with all that its closure holds.
void drop_launch(PyObject* self) {
    Launch& launch = *nb::inst_ptr<Launch>(self);
    if (!nb::inst_ready(self) || !launch.is_reusable || !launch.kernel) return destroy_launch(self);
    Py_SET_REFCNT(self, 1);
    nb::object kernel = std::move(launch.kernel);
    nb::inst_ptr<Kernel>(kernel)->spare = nb::steal(self);
}

int traverse_launch(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Launch>(self)->kernel.ptr());
    return 0;
}

nb::object over(nb::pointer_and_handle<Kernel> kernel, nb::handle shape, nb::handle stream,
                nb::handle device) {
    nb::handle self = kernel.h;
    Geometry geometry;
    if (stream.is_none() && device.is_none() && read_shape(shape, geometry))
        return sized(self, geometry);
    return call_python(self.attr("_over"), shape, stream, device);
}

// Whether a subscript's items are identical to an earlier one's, which were ints or their tuples.
bool is_same_key(PyObject* key, PyObject* earlier) {
    if (!earlier || !PyTuple_CheckExact(key) || Py_SIZE(key) != Py_SIZE(earlier)) return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(key); ++i)
        if (PyTuple_GET_ITEM(key, i) != PyTuple_GET_ITEM(earlier, i)) return false;
    return true;
}

PyObject* in_groups(PyObject* self, PyObject* key) {
    return slot([&]() -> nb::object {
        if (!nb::inst_ready(self)) throw std::logic_error("the kernel was never initialised");
        Kernel& kernel = *nb::inst_ptr<Kernel>(self);
        if (kernel.spare && is_same_key(key, nb::inst_ptr<Launch>(kernel.spare)->key.ptr()))
            return reuse(self, kernel);
        Geometry geometry;
        Py_ssize_t count = PyTuple_CheckExact(key) ? PyTuple_GET_SIZE(key) : 0;
        auto item = [&](int i) { return PyTuple_GET_ITEM(key, i); };
        if (count >= 2 && count <= 4 && read_groups(item(0), item(1), geometry) &&
            (count < 3 || item(2) == Py_None ||
             (PyLong_CheckExact(item(2)) && PyObject_Not(item(2)))) &&
            (count < 4 || read_size(item(3), geometry.shared_bytes))) {
            nb::object launch = sized(self, geometry);
            nb::inst_ptr<Launch>(launch)->key = nb::borrow(key);
            return launch;
        }
        return call_python(nb::handle(self).attr("_in_groups"), key);
    });
}

// Completes the key, and gives the device context that the launch runs on, or none if in doubt.
nb::handle read_call(const Launch& launch, const Kernel& kernel, Values args,
                     Arguments& arguments) {
    Py_ssize_t given = args.size(), wanted = kernel.constant.size();
    PyObject* defaults = given < wanted ? PyFunction_GET_DEFAULTS(kernel.function.ptr()) : nullptr;
    Py_ssize_t required = wanted - (defaults ? PyTuple_GET_SIZE(defaults) : 0);
    if (given > wanted || given < required) return {};
    for (Py_ssize_t i = 0; i < wanted; ++i) {
        PyObject* value = i < given ? args[i] : PyTuple_GET_ITEM(defaults, i - required);
        if (!arguments.read(value, kernel.constant[i])) return {};
    }
    nb::handle devctx = arguments.devctx;
    if (arguments.mixed) return {};
    if (!launch.impl.is_none()) {
        nb::handle named = nb::inst_ptr<Stream>(launch.impl)->devctx;
        if (devctx && !devctx.is(named)) return {};
        devctx = named;
    } else {
        if (!devctx) devctx = current_devctx();
        if (!devctx || (!launch.device.is_none() && !devctx.attr("device").is(launch.device)))
            return {};
    }
    arguments.add_word(reinterpret_cast<Word>(devctx.ptr()));
    arguments.add_word(launch.geometry.rank);
    return devctx;
}

// A NumPy array doesn't track pending work, so Python must look its memory up.
bool may_be_in_use(const Arguments& arguments) {
    auto pending = [](const Use& use) { return use.number > use.stream->finished; };
    return arguments.may_be_ours || host_external->failures ||
           std::ranges::any_of(host_external->uses, pending);
}

[[gnu::cold, gnu::noinline]] nb::object select_other(nb::handle versions, const Geometry& geometry,
                                                     Arguments& arguments) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(versions.ptr()); ++i) {
        auto* plan = nb::inst_ptr<LaunchPlan>(PyList_GET_ITEM(versions.ptr(), i));
        if (nb::object selected = plan->select(geometry, arguments)) return selected;
    }
    return {};
}

// Launches from the cache, or returns false. A given `stream` replaces the current one.
bool launch_cached(const Launch& launch, Kernel& kernel, Values args, Stream* stream = nullptr) {
    // A graph needs from Python the way to compile the launch again.
    if (kernel.plans.empty() || is_intercepted()) return false;
    // Another thread may replace the defaults while this one waits.
    nb::object defaults = nb::borrow(PyFunction_GET_DEFAULTS(kernel.function.ptr()));
    Arguments arguments(kernel.fields);
    nb::handle devctx = read_call(launch, kernel, args, arguments);
    if (!devctx) return false;
    if (!kernel.last_plan || !arguments.has_key(kernel.last_plan->first)) [[unlikely]] {
        auto found = kernel.plans.find(arguments.key());
        if (found == kernel.plans.end()) return false;
        kernel.last_plan = &*found;
    }
    // A guard may run Python code, and that may evict the entry.
    Entry entry = kernel.last_plan->second;
    nb::object versions = nb::borrow(entry.versions), constants = nb::borrow(entry.constants);
    nb::object selected = entry.plan->select(launch.geometry, arguments);
    if (!selected) [[unlikely]]
        if (!(selected = select_other(versions, launch.geometry, arguments))) return false;
    LaunchPlan& plan = *nb::inst_ptr<LaunchPlan>(selected);
    if (plan.has_prologue) [[unlikely]] // a global array may be on another device
        if (arguments.mixed || (arguments.devctx && !arguments.devctx.is(devctx))) return false;
    if (constants) [[unlikely]]
        if (!nb::inst_ptr<Guards>(constants)->hold()) return false;
    if (!launch.impl.is_none()) stream = nb::inst_ptr<Stream>(launch.impl);
    if (!stream) stream = current_stream(devctx);
    if (arguments.on_host) [[unlikely]]
        if (may_be_in_use(arguments)) return false;
    if (!stream || !stream->devctx.is(devctx) || !plan.accepts(launch.geometry, arguments) ||
        plan.unsupported_atomics(arguments) >= 0)
        return false;
    plan.run(*stream, launch.geometry, arguments,
             arguments.on_host ? arguments.with_held(tuple_of(args)) : nb::object());
    return true;
}

[[gnu::cold]] nb::object launch_in_python(PyObject* self, Values args, PyObject* names) {
    nb::dict keywords;
    PyObject* const* value = args.data() + args.size();
    for (PyObject* name : names ? items_of(names) : Values())
        keywords[nb::handle(name)] = nb::handle(*value++);
    return call_python(nb::inst_ptr<Launch>(self)->kernel.attr("_launch"), self, tuple_of(args),
                       keywords);
}

// Flattened, the path touches fewer instruction cache lines, which each driver call evicts.
[[gnu::flatten]] PyObject* call(PyObject* self, PyObject* const* args, size_t count,
                                PyObject* names) {
    return slot([&]() -> nb::object {
        const Launch& launch = *nb::inst_ptr<Launch>(self);
        Kernel& kernel = *nb::inst_ptr<Kernel>(launch.kernel);
        Values values(args, PyVectorcall_NARGS(count));
        if (!names && kernel.positional && launch_cached(launch, kernel, values)) return nb::none();
        return launch_in_python(self, values, names);
    });
}

PyObject* call_with_tuple(PyObject* self, PyObject* args, PyObject* keywords) {
    if (nb::inst_ready(self)) return PyVectorcall_Call(self, args, keywords);
    return PyErr_Format(PyExc_RuntimeError, "the launch was never initialised");
}

// Vectorcall spares a call its argument tuple. Python finds
// the function at this offset in each object.
void adjust_launch_type() {
    nb::object sample = nb::cast(Launch{});
    PyTypeObject* type = Py_TYPE(sample.ptr());
    type->tp_vectorcall_offset = (char*)&nb::inst_ptr<Launch>(sample)->entry - (char*)sample.ptr();
    destroy_launch = std::exchange(type->tp_dealloc, drop_launch);
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

// The cache key of a call in which Python found `leaves` leaves, and the objects whose addresses
// are in the key, which it must not outlive.
nb::object key_of(const Launch& launch, nb::tuple values, size_t leaves) {
    nb::list keep_alive;
    const Kernel& kernel = *nb::inst_ptr<Kernel>(launch.kernel);
    Arguments arguments(kernel.fields);
    arguments.keep_alive = &keep_alive;
    if (!read_call(launch, kernel, items_of(values.ptr()), arguments) ||
        arguments.leaves.size() != leaves)
        return nb::none();
    return nb::make_tuple(nb::bytes(arguments.key().data(), arguments.key().size()), keep_alive);
}

void clear_cache(Kernel& kernel) {
    kernel.plans.clear();
    kernel.last_plan = nullptr;
    PyDict_Clear(kernel.keep_alive.ptr());
}

void add_to_cache(Kernel& kernel, nb::bytes key, nb::list keep_alive, LaunchPlan& plan,
                  nb::list versions, Guards* guards) {
    if (kernel.plans.size() >= max_keys) clear_cache(kernel);
    keep_alive.append(plan.self);
    keep_alive.append(versions);
    nb::object constants = guards ? nb::find(guards) : nb::object();
    if (constants) keep_alive.append(constants);
    nb::object old = nb::borrow(PyDict_GetItem(kernel.keep_alive.ptr(), key.ptr()));
    kernel.keep_alive[key] = keep_alive;
    kernel.plans[std::string(key.c_str(), key.size())] = {&plan, versions, constants};
}

// Drops one key, or all that have a list of versions. Weak references call this.
void evict(nb::handle weak_kernel, nb::handle which, nb::handle) {
    nb::object self = weak_kernel();
    if (self.is_none() || !nb::inst_ready(self)) return;
    Kernel& kernel = *nb::inst_ptr<Kernel>(self);
    std::vector<nb::object> dropped; // until the map is consistent, as freeing may evict more
    auto erase = [&](auto entry) {
        nb::bytes key(entry->first.data(), entry->first.size());
        dropped.push_back(kernel.keep_alive[key]);
        nb::del(kernel.keep_alive[key]);
        kernel.last_plan = nullptr;
        return kernel.plans.erase(entry);
    };
    if (PyBytes_Check(which.ptr())) {
        std::string_view key(PyBytes_AS_STRING(which.ptr()), PyBytes_GET_SIZE(which.ptr()));
        if (auto entry = kernel.plans.find(key); entry != kernel.plans.end()) erase(entry);
    } else {
        for (auto entry = kernel.plans.begin(); entry != kernel.plans.end();)
            entry = entry->second.versions.is(which) ? erase(entry) : std::next(entry);
    }
}

// Runs the plan and returns 0. Or else returns the variant that is needed, or `~` of a leaf
// whose memory lacks the atomics that it needs. The variant is tested first, as another one may
// have no atomics.
int run(const Launch& launch, LaunchPlan& plan, Stream& stream, nb::tuple leaves) {
    Arguments arguments;
    bool read = true;
    for (nb::handle leaf : leaves) read = read && arguments.read(leaf.ptr(), false);
    if (!read || arguments.leaves.size() != leaves.size() ||
        !plan.accepts(launch.geometry, arguments))
        throw std::logic_error("the arguments changed during the launch");
    if (int needed = plan.variant_needed(launch.geometry, arguments)) return needed;
    bool is_empty = std::ranges::count(launch.geometry.extent, 0);
    if (int leaf = plan.unsupported_atomics(arguments); leaf >= 0 && !is_empty) return ~leaf;
    plan.run(stream, launch.geometry, arguments, leaves);
    return 0;
}

void init_launch(Launch* self, nb::object kernel, nb::handle extent, nb::handle group,
                 int64_t shared_bytes, nb::object stream, nb::object device) {
    Geometry geometry;
    geometry.shared_bytes = shared_bytes;
    if (!(group.is_none() ? read_shape(extent, geometry) : read_groups(extent, group, geometry)))
        throw nb::value_error("the launch's sizes are out of range");
    new (self) Launch{kernel, geometry, stream, device, nb::getattr(stream, "_impl", nb::none())};
}

} // namespace

void bind_kernel(nb::module_& m) {
    nb::object integer = nb::module_::import_("numpy").attr("integer");
    numpy_integer = reinterpret_cast<PyTypeObject*>(integer.release().ptr());

    nb::object external = nb::cast(Block{nb::none(), 0, 0});
    m.attr("HOST_EXTERNAL") = external;
    host_external = nb::inst_ptr<Block>(external.release());

    static PyType_Slot kernel_slots[] = {{Py_mp_subscript, (void*)in_groups}, {}};
    nb::class_<Kernel>(m, "Kernel", nb::type_slots(kernel_slots))
        .def("__init__",
             [](Kernel* self, nb::handle parameters, nb::dict fields, nb::dict keep_alive) {
                 auto constant = nb::cast<std::vector<bool>>(parameters.attr("constant"));
                 bool positional = nb::cast<bool>(parameters.attr("positional"));
                 nb::handle function = parameters.attr("function");
                 new (self) Kernel{
                     function, fields, keep_alive, {constant.begin(), constant.end()}, positional};
             })
        .def("over", over, "shape"_a.none(), "stream"_a = nb::none(), "device"_a = nb::none(),
             "Prepare a launch with one work-item for each index of `shape`.")
        .def("_add_to_cache", add_to_cache, "key"_a, "keep_alive"_a, "plan"_a, "versions"_a,
             "guards"_a.none())
        .def("_clear_cache", clear_cache);

    m.def("evict", evict, "kernel"_a, "which"_a, "reference"_a = nb::none());

    static PyType_Slot launch_slots[] = {
        {Py_tp_call, (void*)call_with_tuple}, {Py_tp_traverse, (void*)traverse_launch}, {}};
    nb::class_<Launch>(m, "Launch", nb::type_slots(launch_slots),
                       "A kernel and the size of a launch. Call it with the kernel's arguments.")
        .def("__init__", init_launch, "kernel"_a, "extent"_a, "group"_a.none(), "shared_bytes"_a,
             "stream"_a.none(), "device"_a.none())
        .def_prop_ro("_rank", [](const Launch& self) { return self.geometry.rank; })
        .def_prop_ro("_sizes",
                     [](const Launch& self) {
                         const Geometry& geometry = self.geometry;
                         return std::tuple(geometry.extent, geometry.group, geometry.shared_bytes);
                     })
        .def_prop_ro("_shape", [](const Launch& self) { return self.geometry.shape; })
        .def_ro("_stream", &Launch::stream)
        .def_ro("_device", &Launch::device)
        .def("_for",
             [](const Launch& self, nb::object kernel) {
                 return Launch{kernel, self.geometry, self.stream, self.device, self.impl};
             })
        .def("_key", key_of)
        .def(
            "_launch_cached",
            [](const Launch& self, nb::tuple values, Stream* stream) {
                return launch_cached(self, *nb::inst_ptr<Kernel>(self.kernel),
                                     items_of(values.ptr()), stream);
            },
            "values"_a, "stream"_a = nb::none())
        .def("_run", run)
        .def(
            "compile",
            [](const Launch& self, nb::args args, nb::kwargs kwargs) {
                return call_python(self.kernel.attr("_compile"), nb::find(self), args, kwargs);
            },
            "Compile for these arguments' types and this kind of launch, for `target=` if given.");
    adjust_launch_type();
}
