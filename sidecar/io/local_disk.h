#pragma once

#include "sidecar/io/disk.h"
#include "sidecar/io/ring.h"

namespace varve::io {

struct DiskOptions {
  bool uring = true;
  bool direct = true;
  bool scheduler = true;
  // Each folder in this one has a share of its own, and all other files have one together.
  Path owners;
};

// io_uring and O_DIRECT, or the nearest that the kernel and the filesystem allow.
class LocalDisk final : public Disk {
 public:
  // Tries both out in `directory`.
  LocalDisk(const Path& directory, const DiskOptions& options);

  bool uses_uring() const { return rings_ != nullptr; }
  bool uses_direct_io() const { return direct_; }
  // With both, whether the filesystem makes io_uring hand transfers to kernel workers.
  bool needs_workers() const { return uses_uring() && direct_ && !no_wait_; }
  // Says, in that order, why each of those is not as it should be.
  const std::vector<std::string>& fallbacks() const { return fallbacks_; }

  Scheduler& scheduler() { return scheduler_; }

  std::shared_ptr<Share> share_of(const Path& path) override;
  size_t alignment() const override { return alignment_; }
  std::unique_ptr<File> open(const Path& path) override;
  std::unique_ptr<File> create(const Path& path) override;
  bool keep_as_spare(const Path& path, const Path& spare) override;
  std::unique_ptr<File> recycle(const Path& spare, const Path& path) override;
  void read(std::span<Read> reads) override;
  void rewrite(const Path& path, uint64_t offset, uint64_t size) override;
  std::vector<std::string> list(const Path& directory) override;
  bool is_directory(const Path& path) override;
  void make_directory(const Path& path) override;
  void sync_directory(const Path& path) override;
  void rename(const Path& from, const Path& to) override;
  void remove(const Path& path) override;

 private:
  std::unique_ptr<File> open_with(const Path& path, int flags);

  Scheduler scheduler_;
  // Kept, since a new one for each file would look like another tenant.
  std::shared_ptr<Share> unowned_ = scheduler_.share("");
  std::string owners_;
  std::unique_ptr<RingPool> rings_;
  bool direct_ = false;
  bool no_wait_ = false;
  size_t alignment_ = 4096;
  std::vector<std::string> fallbacks_;
};

}  // namespace varve::io
