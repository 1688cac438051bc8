#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "sidecar/io/disk.h"

namespace varve::io {

// A disk in memory, for tests. It insists on alignment, can fail, and can lose power.
class FakeDisk final : public Disk {
 public:
  static constexpr size_t kSectorBytes = 512;

  // Lets this many more changes through, then fails `failures` of them.
  void fail_after(int changes, int failures = INT32_MAX);
  bool has_failed() const { return has_failed_; }
  // Loses the directory changes that were not synced, and a seeded choice of the unsynced sectors.
  void lose_power(uint32_t seed);

  std::string& contents(const Path& path) { return names_.at(path)->bytes; }
  // For each call of read(), how many reads it had.
  std::vector<size_t> take_read_calls() { return std::exchange(read_calls_, {}); }

  size_t alignment() const override { return kSectorBytes; }
  std::unique_ptr<File> open(const Path& path) override;
  std::unique_ptr<File> create(const Path& path) override;
  void read(std::span<Read> reads) override;
  std::vector<std::string> list(const Path& directory) override;
  bool is_directory(const Path& path) override;
  void make_directory(const Path& path) override;
  void sync_directory(const Path& path) override;
  void rename(const Path& from, const Path& to) override;
  void remove(const Path& path) override;

 private:
  struct Inode {
    std::string bytes;
    std::string synced;
    bool is_directory = false;
  };
  class FakeFile;

  void change();

  std::mutex mutex_;
  std::map<Path, std::shared_ptr<Inode>> names_;
  std::map<Path, std::shared_ptr<Inode>> synced_names_;
  std::vector<size_t> read_calls_;
  int changes_left_ = 0;
  int failures_left_ = 0;
  bool has_failed_ = false;
};

}  // namespace varve::io
