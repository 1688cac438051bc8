#include "sidecar/io/reclaimer.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "common/error.h"
#include "sidecar/io/background.h"

namespace varve::io {
namespace {

// On a filesystem that discards what it frees, this holds a commit up for about 0.1 ms, and a whole
// layer for 10 ms.
constexpr off_t kFreedAtOnceBytes = 256 << 10;
constexpr size_t kRemovedAtOnce = 128;

struct stat status_of(const PlainFile& file) {
  struct stat status {};
  if (::fstat(file.fd(), &status) != 0) throw Error::system("could not look at an open file");
  return status;
}

// If this fails, the last close frees the rest.
void empty_out(const PlainFile& file) {
  struct stat status {};
  // A backup may have made a link to it.
  if (::fstat(file.fd(), &status) != 0 || status.st_nlink != 0) return;
  for (off_t size = status.st_size; size > 0;) {
    size = Background::gives_way() ? (size - 1) / kFreedAtOnceBytes * kFreedAtOnceBytes : 0;
    Background::let_commits_finish();
    if (::ftruncate(file.fd(), size) != 0) return;
    Background::offer_core();
  }
}

}  // namespace

struct Reclaimer::Inode {
  std::optional<PlainFile> removed;
};

Reclaimer& Reclaimer::of_the_process() {
  static auto* const reclaimer = new Reclaimer();  // Never destroyed: files may outlive it.
  return *reclaimer;
}

std::pair<PlainFile, Reclaimer::Hold> Reclaimer::open(const fs::path& path, int flags) {
  const std::shared_lock opening(opening_mutex_);
  PlainFile file(path, flags);
  Hold hold = inode_of(file);
  return {std::move(file), std::move(hold)};
}

std::shared_ptr<Reclaimer::Inode> Reclaimer::inode_of(const PlainFile& file) {
  const struct stat status = status_of(file);
  const InodeId id{status.st_dev, status.st_ino};
  const auto release = [this, id](Inode* released) {
    const std::unique_ptr<Inode> inode(released);
    if (inode->removed) empty_out(*inode->removed);
    const std::lock_guard lock(mutex_);
    if (const auto found = inodes_.find(id); found != inodes_.end() && found->second.expired())
      inodes_.erase(found);
  };
  std::shared_ptr<Inode> made(new Inode(), release);
  const std::lock_guard lock(mutex_);
  if (auto known = inodes_[id].lock()) return known;
  inodes_[id] = made;
  return made;
}

bool Reclaimer::is_unused(const fs::path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || status.st_nlink != 1) return false;
  const std::lock_guard no_opening(opening_mutex_);
  const std::lock_guard lock(mutex_);
  return !inodes_.contains({status.st_dev, status.st_ino});
}

void Reclaimer::remove(const fs::path& path) {
  std::vector<fs::path> paths{path};
  if (fs::is_directory(fs::symlink_status(path)))
    paths.assign(fs::recursive_directory_iterator(path), {});
  for (std::span<const fs::path> rest = paths; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kRemovedAtOnce));
    remove_large_files(some);
    rest = rest.subspan(some.size());
  }
  fs::remove_all(path);
}

void Reclaimer::remove_large_files(std::span<const fs::path> paths) try {
  std::vector<PlainFile> files;
  std::set<fs::path> folders;
  for (const fs::path& path : paths) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size <= kFreedAtOnceBytes)
      continue;
    files.emplace_back(path, O_WRONLY | O_NOFOLLOW);
    fs::remove(path);
    folders.insert(path.parent_path());
  }
  if (files.empty()) return;
  // Or a crash could bring a name back, with an empty file.
  for (const fs::path& folder : folders) PlainFile(folder, O_RDONLY).sync();
  std::vector<std::shared_ptr<Inode>> inodes;
  const std::lock_guard no_opening(opening_mutex_);
  for (PlainFile& file : files) {
    inodes.push_back(inode_of(file));
    inodes.back()->removed = std::move(file);
  }
} catch (const Error&) {
  // They are removed as any other file is.
}

}  // namespace varve::io
