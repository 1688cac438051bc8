#pragma once

#include <mutex>

#include "sidecar/io/disk.h"

namespace varve::wal {

// Recycles a busy log's files, as Postgres does its segments. A new file must be filled with zeros
// ahead of its commits, which wait for that. Thread-safe.
class SpareFiles {
 public:
  explicit SpareFiles(io::Disk& disk) : disk_(disk) {}
  SpareFiles(const SpareFiles&) = delete;
  SpareFiles& operator=(const SpareFiles&) = delete;
  ~SpareFiles();

  // For the successor of a full file. It may have old bytes. From now on, spares are kept.
  std::unique_ptr<io::File> create(const io::Path& path);
  // A rename, which may keep the file that had the name.
  void replace(const io::Path& draft, const io::Path& path);
  // Frees them, and keeps none until the next create().
  void clear();

 private:
  bool wants_more() const;

  io::Disk& disk_;
  mutable std::mutex mutex_;
  bool is_busy_ = false;
  std::vector<io::Path> paths_;
};

}  // namespace varve::wal
