#include "base/binding.h"

void bind_interrupts(nb::module_& m);
void bind_exits(nb::module_& m);
void bind_compiles(nb::module_& m);
void bind_queue(nb::module_& m);
void bind_cpu_queue(nb::module_& m);
void bind_gpu_queue(nb::module_& m);
void bind_ze_device(nb::module_& m);
void bind_ze_queue(nb::module_& m);
void bind_hostcall(nb::module_& m);
void bind_foreign(nb::module_& m);
void bind_view(nb::module_& m);
void bind_backlog(nb::module_& m);
void bind_dispatcher(nb::module_& m);
void bind_scheduled_stream(nb::module_& m);
void bind_stream(nb::module_& m);
void bind_scope(nb::module_& m);
void bind_fast_alloc(nb::module_& m);
void bind_dlpack(nb::module_& m);
void bind_arguments(nb::module_& m);
void bind_plan(nb::module_& m);
void bind_kernel(nb::module_& m);

NB_MODULE(_native, m) {
    m.doc() = "The launch path and the CPU device's workers.";
    nb::set_leak_warnings(false); // streams, and what their last commands hold, live to the end
    for (auto bind : {bind_interrupts,       bind_exits,     bind_queue,    bind_cpu_queue,
                      bind_gpu_queue,        bind_ze_device, bind_ze_queue, bind_hostcall,
                      bind_foreign,          bind_view,      bind_backlog,  bind_dispatcher,
                      bind_scheduled_stream, bind_stream,    bind_scope,    bind_fast_alloc,
                      bind_dlpack,           bind_arguments, bind_plan,     bind_kernel,
                      bind_compiles})
        bind(m);
}
