#include "launch/plan.h"
#include "base/arena.h"
#include "queue/hostcall.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace {

using contract::Variant;

[[gnu::always_inline]] inline Word pack(const LaunchPlan::Parameter& parameter,
                                        const Geometry& geometry, const Leaf* leaves) {
    auto [source, leaf, axis, fixed] = parameter;
    switch (source) {
    case Source::POINTER: return leaves[leaf].bits[0];
    case Source::SHAPE: return leaves[leaf].shape[axis];
    case Source::STRIDE: return leaves[leaf].strides[axis];
    case Source::VALUE: return leaves[leaf].bits[axis];
    case Source::NARROWED:
        return std::bit_cast<uint32_t>(float(std::bit_cast<double>(leaves[leaf].bits[axis])));
    case Source::STOP:
    case Source::GROUPS: return geometry.extent[axis];
    case Source::EXTENT:
        if (geometry.rank <= 3) return geometry.extent[geometry.rank - 1 - axis];
        return PyLong_AsLongLong(PyTuple_GET_ITEM(geometry.shape.ptr(), axis));
    case Source::GROUP_SIZE: return geometry.group[axis];
    case Source::SHARED_BYTES: return geometry.shared_bytes;
    case Source::AREA:
    case Source::SETTING: return fixed;
    case Source::STATE: // the stream fills these three in
    case Source::CANCEL:
    case Source::NUMBER:
    case Source::IS_COARSENED:
    case Source::START: break;
    }
    return 0;
}

// Whether two arrays are interleaved in memory, as two columns of one matrix are.
bool interleave(const Leaf& a, const Leaf& b) {
    int64_t period = 0;
    for (const Leaf* leaf : {&a, &b})
        for (int axis = 0; axis < leaf->ndim; ++axis)
            if (leaf->shape[axis] > 1) period = std::gcd(period, leaf->strides[axis]);
    if (!period) return false;
    int64_t gap = (int64_t(b.bits[0] - a.bits[0]) % period + period) % period;
    return gap >= a.dtype->elsize && period - gap >= b.dtype->elsize;
}

// Whether each array that is written shares no byte with another that is used.
bool are_disjoint(const LaunchPlan& plan, const Leaf* leaves) {
    auto bounds = [](const Leaf& leaf) {
        return leaf.view ? std::pair(leaf.view->begin, leaf.view->end) : bounds_of(leaf.layout());
    };
    for (auto write = plan.writes.begin(); write != plan.writes.end(); ++write) {
        auto written = bounds(leaves[*write]);
        auto overlaps = [&](int leaf) {
            auto [begin, end] = bounds(leaves[leaf]);
            return written.first < end && begin < written.second &&
                   !interleave(leaves[*write], leaves[leaf]);
        };
        if (std::ranges::any_of(plan.reads, overlaps) ||
            std::any_of(plan.writes.begin(), write, overlaps))
            return false;
    }
    return true;
}

bool runs_coarsened(const LaunchPlan::Coarsening& rules, const Geometry& geometry,
                    const Leaf* leaves) {
    return geometry.extent[0] >= rules.least_row && volume(geometry.extent) >= rules.least_size &&
           std::ranges::none_of(rules.masks, [&](const auto& mask) {
               return pack(mask.first, geometry, leaves) & mask.second;
           });
}

// Reads an object's attributes. Each name is followed by the variable that gets its value.
template <class T> void read(nb::handle object, const char* name, T& value, auto&&... rest) {
    value = nb::cast<T>(object.attr(name));
    if constexpr (sizeof...(rest)) read(object, rest...);
}

LaunchPlan::Parameter parameter_of(nb::handle parameter) {
    int source, leaf, axis;
    read(parameter, "source", source, "leaf", leaf, "axis", axis);
    return {Source(source), leaf, axis};
}

} // namespace

LaunchPlan::LaunchPlan(nb::handle self, nb::handle code, nb::handle missing)
    : Guards(code.attr("guards"), missing), self(self), variants(self.attr("variants")),
      prologue(code.attr("prologue")) {
    has_prologue = !prologue.is_empty();
    nb::object loaded = self.attr("loaded"), limits = self.attr("limits");
    nb::object scratch = code.attr("scratch"), coarsened = code.attr("coarsening");
    read(loaded, "handle", function.handle, "max_group_size", function.max_group_size);
    read(limits, "max_groups", max_groups, "max_group_shape", max_group);
    read(limits, "max_global_size", max_global_size);
    read(self, "reads", reads, "writes", writes, "device_only", device_only);
    read(self, "max_shared_bytes", max_shared_bytes, "reaches_host", reaches_host);
    read(self, "coarsens_from", coarsens_from, "least_coarsened_size", coarsening.least_size);
    read(code, "flat_groups", flat_groups, "no_alias", no_alias);
    read(code, "report_words", function.report_words);
    read(scratch, "fixed", scratch_fixed, "per_vector", scratch_per_vector, "lanes", lanes);
    for (nb::handle each : code.attr("parameters")) {
        int word = parameters.size();
        auto [source, leaf, axis, fixed] = parameters.emplace_back(parameter_of(each));
        if (source == Source::STATE) function.state_word = word;
        if (source == Source::CANCEL) function.cancel_word = word;
        if (source == Source::NUMBER) function.number_word = word;
        if (source == Source::START) function.start_word.at(axis) = word;
        if (source == Source::STOP) function.stop_word.at(axis) = word;
        if (source == Source::IS_COARSENED) coarsening.word = word;
    }
    for (nb::handle each : code.attr("assumptions")) assumptions.add(each);
    for (nb::handle pair : code.attr("sizes"))
        sizes.emplace_back(parameter_of(pair[0]), nb::cast<Word>(pair[1]));
    if (coarsened.is_none()) return;
    read(coarsened, "width", coarsening.width, "least_row", coarsening.least_row);
    for (nb::handle pair : coarsened.attr("multiples"))
        coarsening.masks.emplace_back(parameter_of(pair[0]), nb::cast<Word>(pair[1]) - 1);
}

void LaunchPlan::Assumptions::add(nb::handle assumption) {
    auto& sum = sums.emplace_back();
    for (nb::handle pair : assumption) {
        Term& term = sum.emplace_back(Term{nb::cast<int64_t>(pair[0]), {}});
        for (nb::handle factor : pair[1]) {
            auto known = std::ranges::find(inputs, parameter_of(factor), &Input::parameter);
            term.factors.push_back(known - inputs.begin());
            if (known == inputs.end()) inputs.push_back({parameter_of(factor)});
        }
    }
    held = false;
}

inline bool LaunchPlan::Assumptions::hold(const Geometry& geometry, const Leaf* leaves) {
    for (auto& [parameter, value] : inputs) {
        int64_t now = pack(parameter, geometry, leaves);
        held &= std::exchange(value, now) == now;
    }
    return held || (held = evaluate());
}

[[gnu::noinline]] bool LaunchPlan::Assumptions::evaluate() const {
    return std::ranges::all_of(sums, [&](const std::vector<Term>& terms) {
        int64_t sum = 0;
        for (const Term& term : terms) {
            int64_t product = term.coefficient;
            for (size_t factor : term.factors)
                if (__builtin_mul_overflow(product, inputs[factor].value, &product)) return false;
            if (__builtin_add_overflow(sum, product, &sum)) return false;
        }
        return sum >= 0;
    });
}

int LaunchPlan::variant_needed(const Geometry& geometry, const Arguments& arguments) {
    const Leaf* leaves = arguments.leaves.data();
    int64_t size = volume(geometry.extent);
    if (!size) return 0;
    for (const auto& [word, constant] : sizes)
        if (Word(leaves[word.leaf].shape[word.axis]) != constant) return int(Variant::RESIZED);
    return (assumptions.hold(geometry, leaves) ? 0 : int(Variant::GENERAL)) |
           (no_alias && !are_disjoint(*this, leaves) ? int(Variant::OVERLAPPING) : 0) |
           (size >= coarsens_from ? int(Variant::COARSENED) : 0);
}

bool LaunchPlan::accepts(const Geometry& geometry, const Arguments& arguments) const {
    auto writable = [&](int leaf) { return arguments.leaves[leaf].writable; };
    if (arguments.on_host && !reaches_host) return false;
    if (arguments.on_host) // Python has the kernel read such a global from memory
        for (int leaf : writes)
            if (!arguments.leaves[leaf].view &&
                std::ranges::any_of(guards, [&](const Guard& guard) {
                    return guard.overlaps(bounds_of(arguments.leaves[leaf].layout()));
                }))
                return false;
    if (arguments.read_only && !std::ranges::all_of(writes, writable)) return false;
    if (geometry.rank >= 0) return true;
    const Axes& group = geometry.group;
    for (int axis = 0; axis < 3; ++axis) {
        int64_t groups = geometry.extent[axis];
        if (groups > max_groups[axis] || group[axis] > max_group[axis]) return false;
        if (groups * group[axis] > max_global_size) return false;
    }
    return volume(group) <= function.max_group_size && geometry.shared_bytes <= max_shared_bytes;
}

void LaunchPlan::run(Stream& stream, const Geometry& geometry, Arguments& arguments,
                     nb::handle keep) {
    if (std::ranges::count(geometry.extent, 0)) return;
    const Axes& group = geometry.group;
    int64_t vectors = scratch_per_vector ? ceil_div(group[0], lanes) * group[1] * group[2] : 0;
    Arena arena;
    Command command{Kind::Launch,
                    std::pmr::vector<Word>(parameters.size(), &arena),
                    &function,
                    geometry.rank >= 0,
                    geometry.extent,
                    flat_groups ? Axes{volume(group), 1, 1} : group,
                    geometry.shared_bytes,
                    scratch_fixed + scratch_per_vector * vectors + geometry.shared_bytes};
    for (size_t i = 0; i < parameters.size(); ++i)
        command.words[i] = pack(parameters[i], geometry, arguments.leaves.data());
    if (coarsening.word >= 0 && runs_coarsened(coarsening, geometry, arguments.leaves.data())) {
        command.words[coarsening.word] = 1;
        command.group[0] = coarsening.width;
    }

    SmallVector<Access, 32> accesses;
    for (bool write : {false, true})
        for (int leaf : write ? writes : reads)
            if (const View* view = arguments.leaves[leaf].view) accesses.emplace_back(*view, write);

    if (function.epilogue) [[unlikely]]
        call_python(self.attr("prepare"), stream.self);
    stream.submit(command, accesses.span(), self, arguments.on_host ? keep : nb::handle(),
                  arguments.on_host);
}

void bind_plan(nb::module_& m) {
    m.def("run_prologue", [](nb::handle prologue) { return Prologue(prologue).outputs(); });
    nb::class_<Guards>(m, "Guards")
        .def(nb::init<nb::handle, nb::handle>())
        .def("hold", &Guards::hold);

    nb::class_<LaunchPlan, Guards>(m, "LaunchPlan")
        .def("__init__", [](nb::pointer_and_handle<LaunchPlan> self, nb::handle code,
                            nb::handle missing) { new (self.p) LaunchPlan(self.h, code, missing); })
        .def_ro("function", &LaunchPlan::function)
        .def("outputs", [](const LaunchPlan& self) { return self.prologue.outputs(); })
        .def("hold",
             [](const LaunchPlan& self) {
                 return self.hold() && (!self.has_prologue || !self.prologue.outputs().is_none());
             })
        .def("set_word",
             [](LaunchPlan& self, int index, Word word) { self.parameters.at(index).fixed = word; })
        .def(
            "set_epilogue",
            [](LaunchPlan& self, Command command, HostcallBuffer* buffer, bool one_state) {
                self.function.needs_one_state = command.function->needs_one_state = one_state;
                self.function.epilogue = std::make_shared<Epilogue>(std::move(command), buffer);
            },
            "command"_a, "buffer"_a.none(), "one_state"_a);
}
