#pragma once

#include <pthread.h>

namespace varve::io {

// As top and perf show it: at most 15 characters.
inline void name_thread(const char* name) { ::pthread_setname_np(::pthread_self(), name); }

}  // namespace varve::io
