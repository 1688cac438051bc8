#pragma once

#include <map>
#include <mutex>
#include <utility>

#include <atomic>
#include <cerrno>
#include <random>
#include <set>
#include "sidecar/io/disk.h"

namespace varve::io {

// A disk in memory, for tests. It insists on alignment, can fail, and can lose power.
class FakeDisk final : public Disk {
 public:
  static constexpr size_t kSectorBytes = 512;

  // As an errno: a read brings only half of its bytes, and says nothing.
  static constexpr int kShort = ENODATA;

  // Lets this many more changes through, then fails `failures` of them with this errno. A write
  // that fails may be done in part. What a failed sync was for is never synced, as in Linux.
  void fail_after(int changes, int failures = INT32_MAX, int number = EIO);
  // From now on, reads count as changes do.
  void fail_reads_too() { fails_reads_ = true; }
  // Only the first sync of each new file does anything.
  void skip_later_syncs() { skips_later_syncs_ = true; }
  bool has_failed() const { return has_failed_; }
  // Keeps a seeded choice of the sectors and directory changes that were not synced.
  void lose_power(uint32_t seed);

  void set_file_bytes(uint64_t bytes) { file_bytes_ = bytes; }
  std::string& contents(const Path& path) { return require(path)->bytes; }
  // For each call of read(), how many reads it had.
  std::vector<size_t> take_read_calls() { return std::exchange(read_calls_, {}); }

  size_t alignment() const override { return kSectorBytes; }
  uint64_t file_bytes() const override { return file_bytes_; }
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
  struct Inode;
  using Link = std::shared_ptr<Inode>;
  // In a change, a null link removes the name.
  using Entries = std::map<std::string, Link>;
  struct Inode {
    bool is_directory = false;
    std::string bytes;
    std::string synced;
    std::set<uint64_t> dirty_sectors;
    std::shared_ptr<void> openings = std::make_shared<char>();  // Each open file shares it.
    Entries entries;
    Entries synced_entries;
    std::vector<Entries> unsynced_changes;

    void change(const Entries& names);
    void sync_sector(uint64_t offset);
    void lose_power(std::mt19937& random);
  };
  class FakeFile;

  bool is_due_to_fail();
  void change();
  // Null if there is none.
  Link find(const Path& path) const;
  Link require(const Path& path) const;
  void remove_from(Inode& directory, const std::string& name);

  uint64_t file_bytes_ = kUsualFileBytes;
  std::mutex mutex_;
  Link root_ = std::make_shared<Inode>(Inode{.is_directory = true});
  std::vector<size_t> read_calls_;
  int changes_left_ = 0;
  int failures_left_ = 0;
  int errno_ = EIO;
  bool skips_later_syncs_ = false;
  std::atomic<bool> fails_reads_ = false;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace varve::io
