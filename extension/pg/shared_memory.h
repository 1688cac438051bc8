#pragma once

#include <new>

#include "extension/pg/postgres.h"

namespace varve::pg {

// Memory that the postmaster maps and its children inherit. Unlike Postgres's own segment it costs
// nothing until it is touched, and can be given back, so it suits a structure that is seldom large.
class SharedRegion {
 public:
  // Replaces the last mapping with one of zeros.
  void reset(size_t size_bytes);
  char* data() const { return data_; }

  // Frees the whole memory pages within `bytes`, which then read as zeros.
  static void release(std::span<std::byte> bytes);

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// One T in shared memory, made anew each time that Postgres initialises its own.
template <typename T>
class Shared {
 public:
  void reset() {
    region_.reset(sizeof(T));
    new (region_.data()) T();
  }
  bool is_mapped() const { return region_.data() != nullptr; }
  T* operator->() const { return std::launder(reinterpret_cast<T*>(region_.data())); }
  T& operator*() const { return *operator->(); }

 private:
  SharedRegion region_;
};

// Initialises the locks under a name that waits for them will show.
void name_locks(std::span<LWLockPadded> locks, const char* name);

class LockGuard {
 public:
  LockGuard(LWLock* lock, LWLockMode mode) : lock_(lock) { LWLockAcquire(lock_, mode); }
  LockGuard(LWLockPadded& lock, LWLockMode mode) : LockGuard(&lock.lock, mode) {}
  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;
  ~LockGuard() { LWLockRelease(lock_); }

 private:
  LWLock* lock_;
};

template <typename T>
void raise_to(std::atomic<T>& shared, T value) {
  for (T seen = shared.load(); seen < value && !shared.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace varve::pg
