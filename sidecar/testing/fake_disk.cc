#include "sidecar/testing/fake_disk.h"

#include "common/error.h"

namespace varve::io {
namespace {

void check_aligned(uint64_t offset, const char* data, size_t size) {
  ensure((offset | reinterpret_cast<uintptr_t>(data) | size) % FakeDisk::kSectorBytes == 0,
         "I/O is aligned");
}

template <typename Entries>
void apply_change(Entries& entries, const Entries& names) {
  for (const auto& [name, link] : names) {
    entries.erase(name);
    if (link) entries.emplace(name, link);
  }
}

}  // namespace

class FakeDisk::FakeFile final : public File {
 public:
  FakeFile(FakeDisk& disk, const Path& path, Link inode)
      : File(path), disk_(disk), inode_(std::move(inode)), opening_(inode_->openings) {}

  const Inode& inode() const { return *inode_; }

  uint64_t size() const override {
    const std::lock_guard lock(disk_.mutex_);
    return inode_->bytes.size();
  }

  void write(uint64_t offset, std::string_view bytes) override {
    check_aligned(offset, bytes.data(), bytes.size());
    const std::lock_guard lock(disk_.mutex_);
    const bool fails = disk_.is_due_to_fail();
    if (fails) bytes = bytes.substr(0, bytes.size() / 2 / kSectorBytes * kSectorBytes);
    inode_->bytes.resize(std::max(inode_->bytes.size(), offset + bytes.size()));
    inode_->bytes.replace(offset, bytes.size(), bytes);
    for (uint64_t at = 0; at < bytes.size(); at += kSectorBytes)
      inode_->dirty_sectors.insert(offset + at);
    if (fails) throw Error::from_errno(disk_.errno_, "the fake disk failed to write");
  }

  void sync() override {
    const std::lock_guard lock(disk_.mutex_);
    if (disk_.skips_later_syncs_ && !inode_->synced.empty()) return;
    const std::set<uint64_t> dirty = std::exchange(inode_->dirty_sectors, {});
    disk_.change();
    for (const uint64_t offset : dirty) inode_->sync_sector(offset);
    inode_->synced.resize(inode_->bytes.size());
  }

  void resize(uint64_t size) override {
    const std::lock_guard lock(disk_.mutex_);
    disk_.change();
    inode_->bytes.resize(size);
  }

 private:
  FakeDisk& disk_;
  Link inode_;
  std::shared_ptr<void> opening_;
};

void FakeDisk::Inode::change(const Entries& names) {
  apply_change(entries, names);
  unsynced_changes.push_back(names);
}

void FakeDisk::Inode::sync_sector(uint64_t offset) {
  if (offset >= bytes.size()) return;
  const std::string_view sector = std::string_view(bytes).substr(offset, kSectorBytes);
  synced.resize(std::max(synced.size(), offset + sector.size()));
  synced.replace(offset, sector.size(), sector);
}

void FakeDisk::Inode::lose_power(std::mt19937& random) {
  // Nothing, everything, or some of it.
  const uint64_t halves = random() % 3;
  const auto survives = [&] { return random() % 2 < halves; };
  for (const uint64_t offset : std::exchange(dirty_sectors, {})) {
    if (survives()) sync_sector(offset);
  }
  bytes = synced;
  for (const Entries& names : std::exchange(unsynced_changes, {})) {
    if (survives()) apply_change(synced_entries, names);
  }
  entries = synced_entries;
  for (const auto& [name, inode] : entries) inode->lose_power(random);
}

void FakeDisk::fail_after(int changes, int failures, int number) {
  const std::lock_guard lock(mutex_);
  changes_left_ = changes;
  failures_left_ = failures;
  errno_ = number;
  has_failed_ = false;
}

bool FakeDisk::is_due_to_fail() {
  if (failures_left_ == 0 || changes_left_-- > 0) return false;
  --failures_left_;
  has_failed_ = true;
  return true;
}

void FakeDisk::change() {
  if (is_due_to_fail()) throw Error::from_errno(errno_, "the fake disk failed");
}

void FakeDisk::lose_power(uint32_t seed) {
  const std::lock_guard lock(mutex_);
  std::mt19937 random(seed);
  failures_left_ = 0;
  root_->lose_power(random);
}

FakeDisk::Link FakeDisk::find(const Path& path) const {
  Link inode = root_;
  for (const Path& name : path.relative_path()) {
    const auto found = inode->entries.find(name);
    if (found == inode->entries.end()) return nullptr;
    inode = found->second;
  }
  return inode;
}

FakeDisk::Link FakeDisk::require(const Path& path) const {
  if (Link inode = find(path)) return inode;
  throw Error(Code::kDamaged, "\"{}\" is missing", path.native());
}

std::unique_ptr<File> FakeDisk::open(const Path& path) {
  const std::lock_guard lock(mutex_);
  return std::make_unique<FakeFile>(*this, path, require(path));
}

std::unique_ptr<File> FakeDisk::create(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  const auto inode = std::make_shared<Inode>();
  require(path.parent_path())->change({{path.filename(), inode}});
  return std::make_unique<FakeFile>(*this, path, inode);
}

bool FakeDisk::keep_as_spare(const Path& path, const Path& spare) {
  const std::lock_guard lock(mutex_);
  if (is_due_to_fail()) return false;
  require(spare.parent_path())->change({{spare.filename(), require(path)}});
  return true;
}

std::unique_ptr<File> FakeDisk::recycle(const Path& spare, const Path& path) {
  std::unique_lock lock(mutex_);
  if (const Link inode = find(spare); !inode || inode->openings.use_count() > 1) return nullptr;
  lock.unlock();
  rename(spare, path);
  return open(path);
}

void FakeDisk::read(std::span<Read> reads) {
  const std::lock_guard lock(mutex_);
  const bool is_short = fails_reads_ && is_due_to_fail();
  if (is_short && errno_ != kShort) throw Error::from_errno(errno_, "the fake disk failed to read");
  read_calls_.push_back(reads.size());
  for (Read& read : reads) {
    check_aligned(read.offset, read.into.data(), read.into.size());
    const std::string& bytes = static_cast<const FakeFile*>(read.file)->inode().bytes;
    read.done = bytes.copy(read.into.data(), read.into.size(), std::min(read.offset, bytes.size()));
    if (is_short) read.done /= 2;
  }
}

void FakeDisk::rewrite(const Path& path, uint64_t offset, uint64_t size) {
  std::unique_lock lock(mutex_);
  const Link inode = require(path);
  for (uint64_t at = 0; at < size; at += kSectorBytes) inode->dirty_sectors.insert(offset + at);
  lock.unlock();
  FakeFile(*this, path, inode).sync();
}

std::vector<std::string> FakeDisk::list(const Path& directory) {
  const std::lock_guard lock(mutex_);
  const Link found = require(directory);
  std::vector<std::string> names;
  names.reserve(found->entries.size());
  for (const auto& [name, inode] : found->entries) names.push_back(name);
  return names;
}

bool FakeDisk::is_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  const Link inode = find(path);
  return inode && inode->is_directory;
}

void FakeDisk::make_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  Link inode = root_;
  for (const Path& name : path.relative_path()) {
    if (!inode->entries.contains(name))
      inode->change({{name, std::make_shared<Inode>(Inode{.is_directory = true})}});
    inode = inode->entries.at(name);
  }
}

void FakeDisk::sync_directory(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  const Link directory = require(path);
  directory->synced_entries = directory->entries;
  directory->unsynced_changes.clear();
}

void FakeDisk::rename(const Path& from, const Path& to) {
  const std::lock_guard lock(mutex_);
  change();
  const Link inode = require(from);
  const Link source = require(from.parent_path());
  const Link target = require(to.parent_path());
  if (source == target) return source->change({{from.filename(), nullptr}, {to.filename(), inode}});
  source->change({{from.filename(), nullptr}});
  target->change({{to.filename(), inode}});
}

void FakeDisk::remove(const Path& path) {
  const std::lock_guard lock(mutex_);
  change();
  if (find(path)) remove_from(*require(path.parent_path()), path.filename());
}

// A name at a time, so that a power cut can leave any part of a tree.
void FakeDisk::remove_from(Inode& directory, const std::string& name) {
  const Link inode = directory.entries.at(name);
  while (!inode->entries.empty()) remove_from(*inode, std::string(inode->entries.begin()->first));
  directory.change({{name, nullptr}});
}

}  // namespace varve::io
