#include "sidecar/wal/spare_files.h"

#include <absl/cleanup/cleanup.h>

#include "common/error.h"
#include "common/posix.h"

namespace varve::wal {
namespace {

// Compaction may put sealing off for a few files.
constexpr size_t kMostSpares = 3;

void discard_spare(io::Disk& disk, const io::Path& spare) {
  try {
    disk.remove(spare);
  } catch (const std::exception&) {
    // It is a draft by its name, so it goes after a restart.
  }
}

}  // namespace

SpareFiles::~SpareFiles() { clear(); }

std::unique_ptr<io::File> SpareFiles::create(const io::Path& path) {
  std::unique_lock lock(mutex_);
  is_busy_ = true;
  io::Path spare;
  if (!paths_.empty()) {
    spare = paths_.front();
    paths_.erase(paths_.begin());
  }
  lock.unlock();
  if (!spare.empty()) {
    if (auto file = disk_.recycle(spare, path)) return file;
    discard_spare(disk_, spare);
  }
  return disk_.create(path);
}

bool SpareFiles::wants_more() const { return is_busy_ && paths_.size() < kMostSpares; }

void SpareFiles::replace(const io::Path& draft, const io::Path& path) {
  const io::Path spare = path.parent_path() / fmt::format("spare-{:.12}.tmp", random_id());
  std::unique_lock lock(mutex_);
  const bool is_wanted = wants_more();
  lock.unlock();
  if (!is_wanted || !disk_.keep_as_spare(path, spare)) return disk_.rename(draft, path);

  absl::Cleanup discard = [&] { discard_spare(disk_, spare); };
  disk_.rename(draft, path);
  // Or a crash could give the name back to a file that has been written over.
  disk_.sync_directory(path.parent_path());
  const std::lock_guard keeping(mutex_);
  if (!wants_more()) return;
  paths_.push_back(spare);
  std::move(discard).Cancel();
}

void SpareFiles::clear() {
  std::unique_lock lock(mutex_);
  is_busy_ = false;
  const std::vector<io::Path> spares = std::exchange(paths_, {});
  lock.unlock();
  for (const io::Path& spare : spares) discard_spare(disk_, spare);
}

}  // namespace varve::wal
