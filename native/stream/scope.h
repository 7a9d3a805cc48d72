// Reads what `lanewise.runtime.base.scope` makes current for a thread or a task.
#pragma once

#include "stream/stream.h"

// The device context for work with no arrays, or null if Python hasn't resolved it yet.
nb::handle current_devctx();
// Null if it is the thread's default stream, and that hasn't been made yet.
Stream* current_stream(nb::handle devctx);
bool has_current_streams();
bool is_intercepted();
