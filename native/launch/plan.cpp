#include "launch/plan.h"
#include "base/arena.h"
#include "queue/hostcall.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace {

using contract::Variant;

[[gnu::always_inline]] inline Word pack(const Plan::Parameter& parameter, const Geometry& geometry,
                                        const Leaf* leaves) {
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
    case Source::STATE: // the stream fills it in
    case Source::IS_WIDE:
    case Source::START: break;
    }
    return 0;
}

void set_parameters(Plan& plan, const std::vector<std::array<int, 3>>& parameters) {
    for (auto [source, leaf, axis] : parameters) {
        int word = plan.parameters.size();
        if (Source(source) == Source::STATE) plan.function.state_word = word;
        if (Source(source) == Source::START) plan.function.start_word.at(axis) = word;
        if (Source(source) == Source::STOP) plan.function.stop_word.at(axis) = word;
        if (Source(source) == Source::IS_WIDE) plan.widening.word = word;
        plan.parameters.push_back({Source(source), leaf, axis});
    }
}

int64_t size_of(const Geometry& geometry) {
    return geometry.extent[0] * geometry.extent[1] * geometry.extent[2];
}

// Whether two arrays take turns in memory, as two columns of one matrix do.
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
bool are_apart(const Plan& plan, const Leaf* leaves) {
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

bool runs_wide(const Plan::Widening& widening, const Geometry& geometry, const Leaf* leaves) {
    return geometry.extent[0] >= widening.least_row && size_of(geometry) >= widening.least_size &&
           std::ranges::none_of(widening.masks, [&](const auto& mask) {
               return pack(mask.first, geometry, leaves) & mask.second;
           });
}

using Place = std::array<int, 3>;

Plan::Parameter parameter_at(Place place) { return {Source(place[0]), place[1], place[2]}; }

void add_premise(Plan& plan, const std::vector<std::tuple<int64_t, std::vector<Place>>>& terms) {
    using Input = Plan::Premises::Input;
    auto& [inputs, sums, held] = plan.premises;
    auto& sum = sums.emplace_back();
    for (auto& [coefficient, factors] : terms) {
        auto& term = sum.emplace_back(Plan::Premises::Term{coefficient, {}});
        for (Place factor : factors) {
            auto known = std::ranges::find(inputs, parameter_at(factor), &Input::parameter);
            term.factors.push_back(known - inputs.begin());
            if (known == inputs.end()) inputs.push_back({parameter_at(factor)});
        }
    }
    held = false;
}

void set_widening(Plan& plan, int64_t width, int64_t least_row, int64_t least_size,
                  const std::vector<std::tuple<Place, Word>>& multiples) {
    plan.widening = {width, least_row, least_size, plan.widening.word};
    for (auto [place, multiple] : multiples)
        plan.widening.masks.emplace_back(parameter_at(place), multiple - 1);
}

} // namespace

inline bool Plan::Premises::hold(const Geometry& geometry, const Leaf* leaves) {
    for (auto& [parameter, value] : inputs) {
        int64_t now = pack(parameter, geometry, leaves);
        held &= std::exchange(value, now) == now;
    }
    return held || (held = evaluate());
}

[[gnu::noinline]] bool Plan::Premises::evaluate() const {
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

int Plan::lacks(const Geometry& geometry, const Arguments& arguments) {
    const Leaf* leaves = arguments.leaves.data();
    int64_t size = size_of(geometry);
    if (!size) return 0;
    return (premises.hold(geometry, leaves) ? 0 : int(Variant::GENERAL)) |
           (apart && !are_apart(*this, leaves) ? int(Variant::OVERLAPPING) : 0) |
           (size >= widens_from ? int(Variant::WIDE) : 0);
}

bool Plan::accepts(const Geometry& geometry, const Arguments& arguments) const {
    auto writable = [&](int leaf) { return arguments.leaves[leaf].writable; };
    if (arguments.on_host && !reaches_host) return false;
    if (arguments.read_only && !std::ranges::all_of(writes, writable)) return false;
    if (geometry.rank >= 0) return true;
    const Axes& group = geometry.group;
    for (int axis = 0; axis < 3; ++axis) {
        int64_t groups = geometry.extent[axis];
        if (groups > max_groups[axis] || group[axis] > max_group[axis]) return false;
        if (groups * group[axis] > max_global_size) return false;
    }
    return group[0] * group[1] * group[2] <= function.max_group_size &&
           geometry.shared_bytes <= max_shared_bytes;
}

void Plan::run(Stream& stream, const Geometry& geometry, Arguments& arguments, nb::handle keep) {
    if (std::ranges::count(geometry.extent, 0)) return;
    const Axes& group = geometry.group;
    int64_t vectors = scratch[1] ? ceil_div(group[0], scratch[2]) * group[1] * group[2] : 0;
    Arena arena;
    Command command{Kind::Launch,
                    std::pmr::vector<Word>(parameters.size(), &arena),
                    &function,
                    geometry.rank >= 0,
                    geometry.extent,
                    flat_groups ? Axes{group[0] * group[1] * group[2], 1, 1} : group,
                    geometry.shared_bytes,
                    scratch[0] + scratch[1] * vectors + geometry.shared_bytes};
    for (size_t i = 0; i < parameters.size(); ++i)
        command.words[i] = pack(parameters[i], geometry, arguments.leaves.data());
    if (widening.word >= 0 && runs_wide(widening, geometry, arguments.leaves.data())) {
        command.words[widening.word] = 1;
        command.group[0] = widening.width;
    }

    Pile<Access, 32> accesses;
    for (bool write : {false, true})
        for (int leaf : write ? writes : reads)
            if (const View* view = arguments.leaves[leaf].view) accesses.emplace_back(*view, write);

    if (function.epilogue) [[unlikely]]
        call_python(self.attr("_prepare"), stream.self);
    stream.submit(command, accesses.span(), self, arguments.on_host ? keep : nb::handle());
    if (arguments.on_host) call_python(stream.self.attr("synchronize"));
}

void bind_plan(nb::module_& m) {
    nb::class_<Guards>(m, "Guards")
        .def(nb::init<>())
        .def("_hold", &Guards::hold)
        .def("add_guard", [](Guards& self, int test, nb::tuple guard, nb::handle missing) {
            self.guards.emplace_back(test, guard, missing);
        });

    nb::class_<Plan, Guards>(m, "Plan")
        .def(
            "__init__",
            [](nb::pointer_and_handle<Plan> self, Word handle,
               const std::vector<std::array<int, 3>>& parameters, std::vector<int> reads,
               std::vector<int> writes, std::vector<int> device_only, Axes scratch, Axes max_groups,
               Axes max_group, int64_t max_group_size, int64_t max_global_size,
               int64_t max_shared_bytes, bool reaches_host, bool flat_groups) {
                new (self.p) Plan{{},           self.h,          {handle, max_group_size},
                                  {},           reads,           writes,
                                  device_only,  scratch,         max_groups,
                                  max_group,    max_global_size, max_shared_bytes,
                                  reaches_host, flat_groups};
                set_parameters(*self.p, parameters);
            },
            "handle"_a, "parameters"_a, "reads"_a, "writes"_a, "device_only"_a, "scratch"_a,
            "max_groups"_a, "max_group"_a, "max_group_size"_a, "max_global_size"_a,
            "max_shared_bytes"_a, "reaches_host"_a, "flat_groups"_a)
        .def_ro("_entry", &Plan::function)
        .def_rw("_apart", &Plan::apart)
        .def_rw("_widens_from", &Plan::widens_from)
        .def("_add_premise", add_premise)
        .def("_set_widening", set_widening)
        .def("_link", [](Plan& self, int lacking, Plan& to) { self.variants.at(lacking) = &to; })
        .def("_fix",
             [](Plan& self, int place, Word word) { self.parameters.at(place).fixed = word; })
        .def(
            "_follow_with",
            [](Plan& self, Command command, HostcallBuffer* buffer, bool one_state) {
                self.function.needs_one_state = command.function->needs_one_state = one_state;
                self.function.epilogue = std::make_shared<Epilogue>(std::move(command), buffer);
            },
            "command"_a, "buffer"_a.none(), "one_state"_a);
}
