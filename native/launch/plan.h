// A launch plan: a kernel loaded on a device, and how to make a command of it and its arguments.
#pragma once

#include "launch/prologue.h"
#include "stream/stream.h"

using contract::Source;

struct Geometry {
    int rank = -1;    // of the shape in `over`, or -1 for a launch in groups
    nb::object shape; // under `over`, an int or a tuple of ints
    Axes extent{1, 1, 1}, group{1, 1, 1};
    int64_t shared_bytes = 0;

    // Above three axes, `extent` doesn't tell the whole shape.
    bool is_like(const Geometry& other) const {
        return rank == other.rank && rank <= 3 && extent == other.extent && group == other.group &&
               shared_bytes == other.shared_bytes;
    }
};

// The Python subclass owns the code and the module, and so all that this borrows.
struct LaunchPlan : Guards {
    struct Parameter {
        Source source;
        int leaf, axis;
        Word fixed = 0; // the value of an area or a setting
        bool operator==(const Parameter&) const = default;
    };

    // Sums of products that must not be negative. Most launches have the sizes of the one before,
    // so the result is cached for as long as the inputs stay the same.
    struct Assumptions {
        struct Input {
            Parameter parameter;
            int64_t value = 0;
        };
        struct Term {
            int64_t coefficient;
            std::vector<size_t> factors; // indices into `inputs`
        };
        void add(nb::handle assumption);
        bool hold(const Geometry& geometry, const Leaf* leaves);
        [[gnu::cold]] bool evaluate() const;

        std::vector<Input> inputs{};
        std::vector<std::vector<Term>> sums{};
        bool held = true;
    };
    // What a launch needs for each thread to take `width` indices.
    struct Coarsening {
        int64_t width = 1, least_row = 0, least_size = 0;
        int word = -1;
        std::vector<std::pair<Parameter, Word>> masks{}; // the bits that must be 0
    };

    // Reads the attributes of the Python subclass, by name.
    LaunchPlan(nb::handle self, nb::handle code, nb::handle missing);

    // The `Variant` flags that the launch needs beyond this plan's, or 0 if this is its code.
    int variant_needed(const Geometry& geometry, const Arguments& arguments);
    // This plan or one of its variants, or none if that is out of date or has yet to be compiled.
    nb::object select(const Geometry& geometry, Arguments& arguments) {
        nb::object alive = nb::borrow(self);
        if (has_prologue) [[unlikely]]
            if (!prologue.add_leaves(arguments)) return {};
        int needed = variant_needed(geometry, arguments);
        if (!needed) [[likely]]
            return hold() ? std::move(alive) : nb::object();
        PyObject* next = PyDict_GetItem(variants.ptr(), nb::int_(needed).ptr());
        return next ? nb::inst_ptr<LaunchPlan>(next)->select(geometry, arguments) : nb::object();
    }
    // Whether Python would neither raise for the launch nor have to copy its arrays.
    bool accepts(const Geometry& geometry, const Arguments& arguments) const;
    // The first of `device_only` that is in pinned host memory, or -1.
    int unsupported_atomics(const Arguments& arguments) const {
        for (int leaf : device_only) [[unlikely]] {
            const View* view = arguments.leaves[leaf].view;
            if (view && nb::inst_ptr<Storage>(view->storage)->pinned) return leaf;
        }
        return -1;
    }
    // `keep` holds the NumPy arrays, in case the wait for them is interrupted.
    void run(Stream& stream, const Geometry& geometry, Arguments& arguments, nb::handle keep);

    nb::handle self, variants; // the latter maps what `variant_needed` gives to a plan
    Function function;
    std::vector<Parameter> parameters;
    std::vector<int> reads, writes; // leaves; one that is written isn't among those read
    std::vector<int> device_only;   // leaves with atomics that host memory wouldn't support
    int64_t scratch_fixed, scratch_per_vector, lanes;
    Axes max_groups, max_group;
    int64_t max_global_size, max_shared_bytes;
    int64_t coarsens_from; // the size of a launch that is worth a coarsened variant
    bool reaches_host, flat_groups, no_alias, has_prologue;
    Assumptions assumptions;
    std::vector<std::pair<Parameter, Word>> sizes; // those that the code has as constants
    Coarsening coarsening;
    Prologue prologue;
};
