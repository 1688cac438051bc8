// The sidecar's settings: varve.toml, then -o key=value. docs/reference.md lists them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include <map>
#include "common/compression.h"
#include "sidecar/remote/keyring.h"

namespace varve::daemon {

struct Config {
  bool io_uring = true;
  bool io_direct = true;
  bool io_sqpoll = false;
  uint64_t io_loops = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
  uint64_t open_layer_bytes = 32 << 20;
  uint64_t redo_workers = 2;
  uint64_t max_retained_wal_bytes = uint64_t{2} << 30;
  uint64_t skeleton_distance_bytes = 256 << 20;
  Codec codec = Codec::kLz4;
  std::chrono::microseconds gc_interval = std::chrono::minutes(10);
  remote::BucketOptions bucket;  // None if its URL is empty.
  std::filesystem::path key_file;
  std::filesystem::path previous_key_file;
  std::chrono::microseconds upload_lag = std::chrono::seconds(10);
  uint64_t disk_limit_bytes = 0;
  bool io_scheduler = true;
  uint64_t memory_limit_bytes = 1 << 30;
  uint64_t max_open_layers = 10'000;
  std::chrono::microseconds idle_after = std::chrono::minutes(1);
  std::chrono::microseconds slow_read = std::chrono::seconds(1);
  bool logs_json = false;
  std::chrono::microseconds router_idle_timeout = std::chrono::minutes(5);
  uint64_t router_max_servers = 32;
  uint64_t router_memory_bytes = 0;
  // These are HOST:PORT, or empty for none.
  std::string router_address;
  std::string router_advertised;
  std::string http_address;
  std::string http_advertised;
  std::string metrics_address;
  std::string tcp_address;
  std::filesystem::path tls_certificate;
  std::filesystem::path tls_key;
  std::vector<std::string> etcd_urls;  // None for a single sidecar.
  std::filesystem::path etcd_ca;
  std::string member_name;
  std::string member_advertised;

  // Each key that was set, with its text.
  std::map<std::string, std::string> given;

  remote::Keyring read_keyring(const std::filesystem::path& home) const;

  static std::vector<std::string> keys();
  // In the order in which they are read. They need not exist.
  static std::vector<std::filesystem::path> files(const std::filesystem::path& home);
  // Checks each setting by itself.
  static Config read(const std::filesystem::path& home, const std::vector<std::string>& overrides);
  // Checks that they go together, too.
  static Config load(const std::filesystem::path& home, const std::vector<std::string>& overrides);
};

// Reads "64MB", "10 GiB" or "4096". As in Postgres, a kB is 1024 bytes.
uint64_t parse_size(std::string_view text);

}  // namespace varve::daemon
