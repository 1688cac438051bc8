#pragma once

#include <malloc.h>
#include <pthread.h>

namespace varve::io {

// As top and perf show it: at most 15 characters.
inline void name_thread(const char* name) { ::pthread_setname_np(::pthread_self(), name); }

// For when a burst of work has ended. The allocator would keep its buffers, between what lives on.
inline void give_back_memory() { ::malloc_trim(0); }

}  // namespace varve::io
