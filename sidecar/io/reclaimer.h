#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "common/posix.h"

namespace varve::io {

// Removes large files, and empties each once this process has closed it. A server may keep a layer
// open for ever, and would otherwise keep its space. Thread-safe.
class Reclaimer {
 public:
  // While it lives, the file is not emptied.
  using Hold = std::shared_ptr<void>;

  static Reclaimer& of_the_process();

  std::pair<PlainFile, Hold> open(const fs::path& path, int flags);
  // Whether the file has this one name, and is not open in this process.
  bool is_unused(const fs::path& path);
  // A file or a whole tree, if there is one.
  void remove(const fs::path& path);

 private:
  struct Inode;
  using InodeId = std::pair<dev_t, ino_t>;

  std::shared_ptr<Inode> inode_of(const PlainFile& file);
  void remove_large_files(std::span<const fs::path> paths);

  // Shared from a file's opening until it is in the map.
  std::shared_mutex opening_mutex_;
  std::mutex mutex_;
  std::map<InodeId, std::weak_ptr<Inode>> inodes_;
};

}  // namespace varve::io
