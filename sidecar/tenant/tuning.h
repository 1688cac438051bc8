#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace varve::tenant {

// The settings that can change while the sidecar runs.
struct Tuning {
  using Duration = std::atomic<std::chrono::microseconds>;

  Duration idle_after{std::chrono::minutes(1)};
  Duration slow_read{std::chrono::seconds(1)};
  Duration gc_interval;
  std::atomic<uint64_t> skeleton_distance_bytes;
  std::atomic<uint64_t> max_retained_wal_bytes = UINT64_MAX;
  // For open layers and indexes together.
  std::atomic<uint64_t> memory_bytes;
  std::atomic<uint64_t> open_layer_files;
};

}  // namespace varve::tenant
