// A function of a vendor's library, by the address that ctypes found.
#pragma once

#include "queue/queue.h"

// It is empty where the vendor has no such call.
template <class... Parameters> struct Call {
    Call(const nb::dict& addresses, const char* name)
        : function(reinterpret_cast<int (*)(Parameters...)>(
              addresses.contains(name) ? nb::cast<Word>(addresses[name]) : 0)) {}
    explicit operator bool() const { return function; }
    int operator()(Parameters... arguments) const { return function(arguments...); }
    int (*function)(Parameters...);
};
