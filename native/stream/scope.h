// Reads what `lanewise.runtime.base.scope` makes current for a thread or a task.
#pragma once

#include "stream/stream.h"

// Where work with no arrays goes, or none if Python has yet to work that out.
nb::handle current_devctx();
// None if it is the thread's default stream, and that hasn't been made yet.
Stream* current_stream(nb::handle devctx);
bool has_current_streams();
bool is_intercepted();
