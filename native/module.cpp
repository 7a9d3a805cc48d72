#include <nanobind/nanobind.h>

NB_MODULE(_native, m) { m.doc() = "The launch path and the CPU device's workers."; }
