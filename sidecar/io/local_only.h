// While one lives, its thread's reads of evicted files throw kTimedOut at once. It is for optional
// work that commits may be waiting behind.
#pragma once

#include <utility>

namespace varve::io {

class LocalOnly {
 public:
  LocalOnly() : was_on_(std::exchange(flag(), true)) {}
  LocalOnly(const LocalOnly&) = delete;
  LocalOnly& operator=(const LocalOnly&) = delete;
  ~LocalOnly() { flag() = was_on_; }

  static bool is_on() { return flag(); }

 private:
  static bool& flag() {
    thread_local bool is_on = false;
    return is_on;
  }

  bool was_on_;
};

}  // namespace varve::io
