// Runs a `lanewise.compiler.prologue.Prologue`. Its calls are nearly always of built-in functions.
#pragma once

#include "launch/guards.h"

// Borrows its objects from the Python prologue.
class Prologue {
public:
    explicit Prologue(nb::handle prologue)
        : outputs_(nb::cast<std::vector<size_t>>(prologue.attr("outputs"))),
          first_leaf_(nb::cast<size_t>(prologue.attr("first_leaf"))) {
        for (nb::handle each : prologue.attr("constants")) constants_.push_back(each.ptr());
        for (nb::handle each : prologue.attr("arrays"))
            arrays_.push_back({(PyArray_Descr*)each.attr("dtype").ptr(),
                               nb::cast<int>(each.attr("ndim")),
                               nb::cast<int>(each.attr("unit_axis")),
                               nb::cast<bool>(each.attr("aligned"))});
        for (nb::handle each : prologue.attr("steps"))
            steps_.push_back({each.attr("function").ptr(), each.attr("type").ptr(),
                              each.attr("pinned").ptr(),
                              nb::cast<std::vector<size_t>>(each.attr("operands"))});
    }

    bool is_empty() const { return steps_.empty(); }

    // Puts the outputs after the arguments' own leaves. It is false if the code is out of date.
    [[gnu::noinline]] bool add_leaves(Arguments& arguments) const {
        arguments.leaves.truncate(first_leaf_);
        return run([&](size_t n, PyObject* output) { return add(arguments, n, output); });
    }

    // The outputs, or None if the code is out of date.
    nb::object outputs() const {
        nb::list found;
        bool is_current = run([&](size_t n, PyObject* output) {
            Arguments unused;
            return found.append(nb::handle(output)), add(unused, n, output);
        });
        return is_current ? nb::object(nb::tuple(found)) : nb::object(nb::none());
    }

private:
    struct Step {
        PyObject *function, *type, *pinned;
        std::vector<size_t> operands;
    };

    // The steps' results, which it owns.
    struct Results : SmallVector<PyObject*, 64> {
        ~Results() {
            for (PyObject* each : span()) Py_DECREF(each);
        }
    };

    bool add(Arguments& arguments, size_t number, PyObject* output) const {
        return number < arrays_.size() ? arguments.add_global(output, arrays_[number])
                                       : arguments.add_scalar(output);
    }

    template <class Take> bool run(Take take) const {
        Results results;
        auto at = [&](size_t slot) {
            return slot < constants_.size() ? constants_[slot] : results[slot - constants_.size()];
        };
        for (const Step& step : steps_) {
            SmallVector<PyObject*, 8> given;
            for (size_t slot : step.operands) given.emplace_back(at(slot));
            PyObject* result = or_park([&] {
                return PyObject_Vectorcall(step.function, given.data(), given.size(), nullptr);
            });
            if (!result) return clear_error(), false;
            results.emplace_back(result);
            if ((PyObject*)Py_TYPE(result) != step.type) return false;
            bool is_free = step.pinned == Py_None || step.pinned == result;
            if (!is_free && !is_same_number(result, step.pinned)) return false;
        }
        for (size_t number = 0; number < outputs_.size(); ++number)
            if (!take(number, at(outputs_[number]))) return false;
        return true;
    }

    std::vector<Step> steps_;
    std::vector<ArrayType> arrays_;
    std::vector<PyObject*> constants_;
    std::vector<size_t> outputs_;
    size_t first_leaf_;
};
