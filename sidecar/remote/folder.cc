#include "sidecar/remote/folder.h"

#include <algorithm>

#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {

class Folder::Reader final : public io::File {
 public:
  Reader(const io::Path& path, std::shared_ptr<OpenFile> open)
      : File(path), open_(std::move(open)) {}

  const OpenFile& open() const { return *open_; }

  uint64_t size() const override { return open_->stored().size; }
  void write(uint64_t, std::string_view) override { ensure(false, "an opened file is only read"); }
  void resize(uint64_t) override { ensure(false, "an opened file is only read"); }

  void sync() override {
    if (const auto local = open_->local()) local->sync();
  }

  std::shared_ptr<const File> resident() const override {
    open_->stored().used_at.store(Clock::now(), std::memory_order_relaxed);
    return open_->local();
  }

 private:
  std::shared_ptr<OpenFile> open_;
};

class Folder::Writer final : public io::File {
 public:
  Writer(Folder& folder, std::unique_ptr<File> local, std::shared_ptr<StoredFile> stored)
      : File(local->name()),
        folder_(folder),
        local_(std::move(local)),
        stored_(std::move(stored)),
        charge_(stored_->charge) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  ~Writer() override {
    stored_->used_at = Clock::now();
    stored_->is_growing = false;
    if (can_be_evicted(stored_->role, stored_->size)) folder_.upload_soon(stored_);
  }

  uint64_t size() const override { return local_->size(); }
  void sync() override { local_->sync(); }
  void resize(uint64_t size) override { local_->resize(size); }
  std::shared_ptr<const File> resident() const override { return local_->resident(); }

  void write(uint64_t offset, std::string_view bytes) override {
    charge_for(offset, bytes.size());
    local_->write(offset, bytes);
  }

  void write_durably(uint64_t offset, std::string_view bytes) override {
    charge_for(offset, bytes.size());
    local_->write_durably(offset, bytes);
  }

  void settle(uint64_t size) override {
    stored_->size = size;
    ++folder_.changes_;
  }

 private:
  void charge_for(uint64_t offset, uint64_t size) {
    if (stored_->role != Role::kLog && can_be_evicted(stored_->role, offset + size))
      folder_.tier_.evictor.make_room(size);
    charge_->raise_to(offset + size);
  }

  Folder& folder_;
  std::unique_ptr<File> local_;
  std::shared_ptr<StoredFile> stored_;
  std::shared_ptr<Evictor::Charge> charge_;
};

Folder::Folder(Tier& tier, std::shared_ptr<Objects> objects, io::Path directory, RoleFinder role_of)
    : tier_(tier),
      local_(tier.local),
      objects_(std::move(objects)),
      role_of_(role_of),
      directory_(std::move(directory)) {}

void Folder::require_open() const {
  const std::lock_guard lock(mutex_);
  require_open_locked();
}

void Folder::require_open_locked() const {
  if (is_closed_) throw Error(Code::kUnavailable, "the tenant has left this sidecar");
}

std::optional<std::string> Folder::name_of(const io::Path& path) const {
  require_open_locked();
  if (path == directory_) return "";
  const std::string prefix = directory_.native() + '/';
  if (!path.native().starts_with(prefix)) return std::nullopt;
  return path.native().substr(prefix.size());
}

io::Path Folder::stub_path(const std::string& name) const {
  return directory_ / (name + std::string(kStubSuffix));
}

io::Path Folder::draft_path() const {
  return directory_ / fmt::format("{}{}.tmp", kOwnPrefix, random_id());
}

std::shared_ptr<OpenFile> Folder::open_stored(const std::shared_ptr<StoredFile>& file) {
  if (auto open = file->open.lock()) return open;
  if (file->is_removed) return nullptr;
  auto open = std::make_shared<OpenFile>(file);
  if (file->is_resident) open->set_local(local_.open(directory_ / file->name), file->charge);
  file->open = open;
  return open;
}

void Folder::forget(const std::string& name) {
  frozen_.erase(name);
  const auto taken = files_.extract(name);
  if (!taken) return;
  taken.mapped()->is_removed = true;
  taken.mapped()->charge.reset();
  ++changes_;
}

void Folder::link(const std::string& name, const std::shared_ptr<StoredFile>& file) {
  forget(name);
  file->name = name;
  files_[name] = file;
  ++changes_;
}

std::unique_ptr<io::File> Folder::open(const io::Path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(name_of(path).value_or(""));
  if (found == files_.end()) throw Error(Code::kDamaged, "\"{}\" is missing", path.native());
  return std::make_unique<Reader>(path, open_stored(found->second));
}

std::unique_ptr<io::File> Folder::create(const io::Path& path) {
  return add_file(path, [&] { return local_.create(path); });
}

// A spare is none of the folder's files, so a disk_limit would not count it.
bool Folder::keep_as_spare(const io::Path& path, const io::Path& spare) {
  const std::lock_guard lock(mutex_);
  require_open_locked();
  if (tier_.evictor.limit_bytes() != 0 || !local_.keep_as_spare(path, spare)) return false;
  spares_.insert(spare);
  return true;
}

std::unique_ptr<io::File> Folder::recycle(const io::Path& spare, const io::Path& path) {
  return add_file(path, [&] {
    spares_.erase(spare);
    return local_.recycle(spare, path);
  });
}

std::unique_ptr<io::File> Folder::add_file(const io::Path& path, const MakeLocal& make_local) {
  std::unique_lock lock(mutex_);
  const std::string name = name_of(path).value_or("");
  ensure(!name.empty() && (is_draft(name) || !files_.contains(name)),
         "only a rename replaces a file");
  auto file = std::make_shared<StoredFile>(role_of_(name));
  file->is_new = true;
  if (file->role == Role::kLog) {
    lock.unlock();
    tier_.evictor.make_room_for_log_file();
    lock.lock();
    require_open_locked();
  }
  auto local = make_local();
  if (!local) return nullptr;
  file->is_growing = true;
  file->charge = std::make_shared<Evictor::Charge>(tier_.evictor, 0);
  link(name, file);
  return std::make_unique<Writer>(*this, std::move(local), file);
}

void Folder::read(std::span<io::Read> reads) {
  std::vector<std::shared_ptr<const io::File>> kept;
  std::vector<io::Read> local_reads;
  std::vector<io::Read*> origins;
  std::vector<std::shared_ptr<const Copy>> copies;
  std::vector<PartRead> ranged;
  for (io::Read& read : reads) {
    if (auto local = read.file->resident()) {
      local_reads.push_back({local.get(), read.offset, read.into});
      origins.push_back(&read);
      kept.push_back(std::move(local));
      continue;
    }
    const auto& file = static_cast<const Reader*>(read.file)->open().shared_stored();
    const uint64_t size = file->size;
    read.done = std::min<uint64_t>(read.into.size(), size - std::min(size, read.offset));
    if (read.done == 0 || read_from_stub(*file, read.offset, read.into.first(read.done))) continue;
    if (io::LocalOnly::is_on())
      throw Error(Code::kTimedOut, "\"{}\" has been evicted", read.file->name());
    plan_reads(copies.emplace_back(file->copy.load())->record, read.offset,
               read.into.first(read.done), ranged);
    // A log is read in order and in large pieces, and seldom twice.
    if (file->role != Role::kLog) download_soon(file);
  }
  local_.read(local_reads);
  for (size_t i = 0; i < origins.size(); ++i) origins[i]->done = local_reads[i].done;
  if (ranged.empty()) return;
  read_parts(tier_.bucket, ranged);
  tier_.traffic.ranged_reads += ranged.size();
}

std::vector<std::string> Folder::list(const io::Path& directory) {
  const std::lock_guard lock(mutex_);
  const auto folder = name_of(directory);
  if (!folder || (!folder->empty() && !directories_.contains(*folder)))
    return local_.list(directory);
  const std::string prefix = folder->empty() ? "" : *folder + '/';
  std::set<std::string> names;
  const auto add = [&](const std::string& name) {
    if (name.starts_with(prefix) && name.find('/', prefix.size()) == std::string::npos)
      names.insert(name.substr(prefix.size()));
    return name.starts_with(prefix);
  };
  for (auto each = files_.lower_bound(prefix); each != files_.end() && add(each->first);) ++each;
  for (auto each = directories_.lower_bound(prefix); each != directories_.end() && add(*each);)
    ++each;
  return {names.begin(), names.end()};
}

void Folder::make_directory(const io::Path& path) {
  const Journal::Await journaled = journal_directory(path);
  const std::lock_guard lock(mutex_);
  const auto name = name_of(path);
  local_.make_directory(path);
  for (io::Path each = name.value_or(""); !each.empty(); each = each.parent_path())
    directories_.insert(each);
  ++changes_;
}

void Folder::rename(const io::Path& from, const io::Path& to) {
  const Journal::Await journaled = journal_rename(from, to);
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(name_of(from).value_or(""));
  const std::string name = name_of(to).value_or("");
  ensure(found != files_.end() && found->second->is_resident && !name.empty(),
         "only new files are renamed");
  const bool replaces_stub = files_.contains(name) && !files_.at(name)->is_resident;
  local_.rename(from, to);
  link(name, files_.extract(found).mapped());
  if (!replaces_stub) return;
  local_.sync_directory(to.parent_path());
  local_.remove(stub_path(name));
}

void Folder::remove(const io::Path& path) {
  const Journal::Await journaled = journal_removal(path);
  std::unique_lock lock(mutex_);
  const auto name = name_of(path);
  spares_.erase(path);
  io::Path doomed = path;
  if (const auto found = files_.find(name.value_or("")); found != files_.end()) {
    const StoredFile& file = *found->second;

    if (!file.is_resident) doomed = stub_path(file.name);
    forget(std::string(found->first));
  } else if (name && (name->empty() || directories_.erase(*name) > 0)) {
    const std::string prefix = name->empty() ? "" : *name + '/';
    std::erase_if(directories_, [&](const std::string& each) { return each.starts_with(prefix); });
    frozen_.erase(*name);
    for (auto each = files_.lower_bound(prefix);
         each != files_.end() && each->first.starts_with(prefix);) {
      forget(std::string((each++)->first));
    }
    ++changes_;
  }
  lock.unlock();
  local_.remove(doomed);
}

Snapshot Folder::snapshot() {
  const JournalMark mark = journal_ ? journal_->mark() : JournalMark();
  const std::lock_guard lock(mutex_);
  require_open_locked();
  Snapshot snapshot{.directories = directories_, .changes = changes_, .mark = mark};
  for (const auto& [name, stored] : files_) {
    Snapshot::File file{stored, stored->size};
    if (is_draft(name) || file.size == 0) continue;
    if (!file.note_upload()) file.open = open_stored(stored);
    snapshot.files.emplace_hint(snapshot.files.end(), name, std::move(file));
  }
  for (const auto& frozen : frozen_) {
    std::erase_if(snapshot.files,
                  [&](const auto& each) { return is_within(each.first, frozen.first); });
    snapshot.files.insert(frozen.second.begin(), frozen.second.end());
  }
  return snapshot;
}

void Folder::move_to(const io::Path& directory) {
  const std::lock_guard lock(mutex_);
  local_.rename(directory_, directory);
  directory_ = directory;
}

void Folder::close() {
  objects_->set_generation(0);
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  while (!files_.empty()) forget(std::string(files_.begin()->first));
  const std::set<io::Path> spares = std::exchange(spares_, {});
  lock.unlock();
  try {
    // Their log can no longer remove them, and the folder may be kept for rescue.
    for (const io::Path& spare : spares) local_.remove(spare);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

}  // namespace varve::remote
