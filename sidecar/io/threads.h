#pragma once

#include <malloc.h>
#include <pthread.h>

#include <future>

namespace varve::io {

// As top and perf show it: at most 15 characters.
inline void name_thread(const char* name) { ::pthread_setname_np(::pthread_self(), name); }

// For when a burst of work has ended. The allocator would keep its buffers, between what lives on.
inline void give_back_memory() { ::malloc_trim(0); }

inline bool has_ended(const std::future<void>& work) {
  return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace varve::io
