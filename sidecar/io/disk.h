// The store's only door to the disk. LocalDisk is the real one, and FakeDisk can crash.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace varve::io {

using Path = std::filesystem::path;

class Share;

// Offsets, sizes and addresses must be multiples of Disk::alignment().
class File {
 public:
  explicit File(Path path) : path_(std::move(path)) {}
  virtual ~File() = default;

  virtual uint64_t size() const = 0;
  virtual void write(uint64_t offset, std::string_view bytes) = 0;
  virtual void sync() = 0;
  // Syncs these bytes at least.
  virtual void write_durably(uint64_t offset, std::string_view bytes) {
    write(offset, bytes);
    sync();
  }
  // To any size, aligned or not.
  virtual void resize(uint64_t size) = 0;
  // Says that the first `size` bytes are synced and will never change, so that they may be copied.
  virtual void settle(uint64_t /*size*/) {}
  // The file on the local device that has its bytes just now, or null. Never blocks.
  virtual std::shared_ptr<const File> resident() const { return {std::shared_ptr<void>(), this}; }

  const std::string& name() const { return path_.native(); }

 private:
  Path path_;
};

struct Read {
  const File* file = nullptr;
  uint64_t offset = 0;
  std::span<char> into;
  size_t done = 0;  // Less than was asked for only at the end of the file.
};

// Thread-safe. A change to a directory is durable only after sync_directory().
class Disk {
 public:
  static constexpr uint64_t kUsualFileBytes = 32 << 20;

  virtual ~Disk() = default;

  virtual size_t alignment() const = 0;
  // Whose turns the I/O in that folder takes. Null if there is no scheduler.
  virtual std::shared_ptr<Share> share_of(const Path& /*path*/) { return nullptr; }
  // How large to let a file grow, where there is a choice.
  virtual uint64_t file_bytes() const { return kUsualFileBytes; }

  virtual std::unique_ptr<File> open(const Path& path) = 0;
  // Replaces any file of that name.
  virtual std::unique_ptr<File> create(const Path& path) = 0;
  // Gives a file a second name, under which its blocks outlast the first. False if it has not.
  virtual bool keep_as_spare(const Path& /*path*/, const Path& /*spare*/) { return false; }
  // As create(), but the file is the spare, with its bytes. Null if somebody may still read that.
  virtual std::unique_ptr<File> recycle(const Path& /*spare*/, const Path& /*path*/) {
    return nullptr;
  }
  // Submits the reads together, and waits for all of them.
  virtual void read(std::span<Read> reads) = 0;

  // Writes part of a file again as it reads now, and syncs that. After a sync has failed, a second
  // one would succeed and do nothing.
  virtual void rewrite(const Path& path, uint64_t offset, uint64_t size) = 0;

  // The names in a directory, sorted.
  virtual std::vector<std::string> list(const Path& directory) = 0;
  virtual bool is_directory(const Path& path) = 0;
  virtual void make_directory(const Path& path) = 0;
  virtual void sync_directory(const Path& path) = 0;
  virtual void rename(const Path& from, const Path& to) = 0;
  // Removes a file or a whole tree, if there is one.
  virtual void remove(const Path& path) = 0;

  bool has(const Path& path) {
    return std::ranges::binary_search(list(path.parent_path()), path.filename().native());
  }
  void make_directory_durably(const Path& path) {
    make_directory(path);
    sync_directory(path.parent_path());
  }
};

}  // namespace varve::io
