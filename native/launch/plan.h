// A kernel loaded on a device, and how to make a command of it and its arguments.
#pragma once

#include "launch/guards.h"
#include "stream/stream.h"

using contract::Source;

struct Geometry {
    int rank = -1;    // that of `over`, or -1 for a launch in groups
    nb::object shape; // under `over`, an int or a tuple of ints
    Axes extent{1, 1, 1}, group{1, 1, 1};
    int64_t shared_bytes = 0;

    // Above three axes, `extent` doesn't tell the whole shape.
    bool is_like(const Geometry& other) const {
        return rank == other.rank && rank <= 3 && extent == other.extent && group == other.group &&
               shared_bytes == other.shared_bytes;
    }
};

// The Python subclass owns the code and the module, and so all that the guards borrow.
struct Plan : Guards {
    struct Parameter {
        Source source;
        int leaf, axis;
        Word fixed = 0; // an area's or a setting's
        bool operator==(const Parameter&) const = default;
    };

    // Sums of products that must not be negative. Most launches have the sizes of the one before,
    // so the answer is kept for as long as the inputs stay the same.
    struct Premises {
        struct Input {
            Parameter parameter;
            int64_t value = 0;
        };
        struct Term {
            int64_t coefficient;
            std::vector<size_t> factors; // places in `inputs`
        };
        bool hold(const Geometry& geometry, const Leaf* leaves);
        [[gnu::cold]] bool evaluate() const;

        std::vector<Input> inputs{};
        std::vector<std::vector<Term>> sums{};
        bool held = true;
    };
    // What a launch needs for each thread to take `width` indices.
    struct Widening {
        int64_t width = 1, least_row = 0, least_size = 0;
        int word = -1;
        std::vector<std::pair<Parameter, Word>> masks{}; // the bits that must be 0
    };

    // The variants that the launch needs in addition, or 0 if this is the code for it.
    int lacks(const Geometry& geometry, const Arguments& arguments);
    // This plan or one of its variants, or none if Python has yet to make that.
    Plan* suited(const Geometry& geometry, const Arguments& arguments) {
        int lacking = lacks(geometry, arguments);
        if (!lacking) [[likely]]
            return this;
        return variants[lacking] ? variants[lacking]->suited(geometry, arguments) : nullptr;
    }
    // Whether Python would neither refuse the launch nor have to copy its arrays.
    bool accepts(const Geometry& geometry, const Arguments& arguments) const;
    // The first of `device_only` that is in pinned host memory, or -1.
    int misplaced(const Arguments& arguments) const {
        for (int leaf : device_only) [[unlikely]] {
            const View* view = arguments.leaves[leaf].view;
            if (view && nb::inst_ptr<Storage>(view->storage)->pinned) return leaf;
        }
        return -1;
    }
    // `keep` holds the NumPy arrays, in case the wait for them is interrupted.
    void run(Stream& stream, const Geometry& geometry, Arguments& arguments, nb::handle keep);

    nb::handle self;
    Function function;
    std::vector<Parameter> parameters;
    std::vector<int> reads, writes; // leaves; one that is written isn't among those read
    std::vector<int> device_only;   // leaves with atomics that host memory wouldn't support
    Axes scratch;                   // fixed, per vector, lanes
    Axes max_groups, max_group;
    int64_t max_global_size, max_shared_bytes;
    bool reaches_host, flat_groups;
    Premises premises{};
    bool apart = false;
    int64_t widens_from = INT64_MAX; // the size of a launch that is worth a wide variant
    Widening widening{};
    std::array<Plan*, 8> variants{}; // by what this one lacks
};
