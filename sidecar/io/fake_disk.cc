#include "sidecar/io/fake_disk.h"

#include <random>

#include "common/error.h"

namespace varve::io {
namespace {

void check_aligned(uint64_t offset, const char* data, size_t size) {
  ensure((offset | reinterpret_cast<uintptr_t>(data) | size) % FakeDisk::kSectorBytes == 0,
         "I/O is aligned");
}

bool is_within(const Path& path, const Path& tree) {
  return path == tree || path.native().starts_with(tree.native() + '/');
}

}  // namespace

class FakeDisk::FakeFile final : public File {
 public:
  FakeFile(FakeDisk& disk, const Path& path, std::shared_ptr<Inode> inode)
      : File(path), disk_(disk), inode_(std::move(inode)) {}

  const Inode& inode() const { return *inode_; }

  uint64_t size() const override {
    const std::lock_guard lock(disk_.mutex_);
    return inode_->bytes.size();
  }

  void write(uint64_t offset, std::string_view bytes) override {
    check_aligned(offset, bytes.data(), bytes.size());
    const std::lock_guard lock(disk_.mutex_);
    disk_.change();
    inode_->bytes.resize(std::max(inode_->bytes.size(), offset + bytes.size()));
    inode_->bytes.replace(offset, bytes.size(), bytes);
  }

  void sync() override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.change();
    inode_->synced = inode_->bytes;
  }

  void resize(uint64_t size) override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.change();
    inode_->bytes.resize(size);
  }

 private:
  FakeDisk& disk_;
  std::shared_ptr<Inode> inode_;
};

void FakeDisk::fail_after(int changes, int failures) {
  const std::lock_guard lock(mutex_);
  changes_left_ = changes;
  failures_left_ = failures;
  has_failed_ = false;
}

void FakeDisk::change() {
  if (failures_left_ == 0 || changes_left_-- > 0) return;
  --failures_left_;
  has_failed_ = true;
  throw Error::from_errno(EIO, "the fake disk failed");
}

void FakeDisk::lose_power(uint32_t seed) {
  const std::lock_guard lock(mutex_);
  std::mt19937 random(seed);
  failures_left_ = 0;
  names_ = synced_names_;
  for (const auto& [path, inode] : names_) {
    for (size_t offset = 0; offset < inode->bytes.size(); offset += kSectorBytes) {
      if (random() % 2 == 0) continue;
      inode->synced.resize(std::max(inode->synced.size(), offset + kSectorBytes));
      inode->synced.replace(offset, kSectorBytes, inode->bytes, offset, kSectorBytes);
    }
    inode->bytes = inode->synced;
  }
}

std::unique_ptr<File> FakeDisk::open(const Path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(path);
  if (found == names_.end()) throw Error(Code::kDamaged, "\"{}\" is missing", path.native());
  return std::make_unique<FakeFile>(*this, path, found->second);
}

std::unique_ptr<File> FakeDisk::create(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  return std::make_unique<FakeFile>(*this, path, names_[path] = std::make_shared<Inode>());
}

void FakeDisk::read(std::span<Read> reads) {
  const std::lock_guard lock(mutex_);
  read_calls_.push_back(reads.size());
  for (Read& read : reads) {
    check_aligned(read.offset, read.into.data(), read.into.size());
    const std::string& bytes = static_cast<const FakeFile*>(read.file)->inode().bytes;
    read.done = bytes.copy(read.into.data(), read.into.size(), std::min(read.offset, bytes.size()));
  }
}

std::vector<std::string> FakeDisk::list(const Path& directory) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [path, inode] : names_) {
    if (path.parent_path() == directory) names.push_back(path.filename());
  }
  return names;
}

bool FakeDisk::is_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(path);
  return found != names_.end() && found->second->is_directory;
}

void FakeDisk::make_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  names_.emplace(path, std::make_shared<Inode>(Inode{.is_directory = true}));
}

void FakeDisk::sync_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  const auto is_child = [&](const auto& entry) { return entry.first.parent_path() == path; };
  std::erase_if(synced_names_, is_child);
  for (const auto& entry : names_) {
    if (is_child(entry)) synced_names_.insert(entry);
  }
}

// Of files only.
void FakeDisk::rename(const Path& from, const Path& to) {
  const std::lock_guard lock(mutex_);
  change();
  names_[to] = names_.at(from);
  names_.erase(from);
}

void FakeDisk::remove(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  std::erase_if(names_, [&](const auto& entry) { return is_within(entry.first, path); });
}

}  // namespace varve::io
