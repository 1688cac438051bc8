// How a folder finds its files, and matches them with the last root's.
#include "common/error.h"
#include "sidecar/remote/folder.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {

std::shared_ptr<Folder> Folder::open_at(Tier& tier, std::shared_ptr<Objects> objects,
                                        io::Path directory, RoleFinder role_of,
                                        const Root& published) {
  auto folder = std::make_shared<Folder>(tier, std::move(objects), std::move(directory), role_of);
  std::map<std::string, const FileRecord*> by_name;
  for (const FileRecord& record : published.files()) by_name[record.path()] = &record;
  folder->scan("", by_name);
  tier.evictor.add(folder);
  return folder;
}

void Folder::scan(const io::Path& folder,
                  const std::map<std::string, const FileRecord*>& published) {
  // A process that died may have left changes that are not durable, and we are about to act on
  // them.
  const io::Path path = folder.empty() ? directory_ : directory_ / folder;
  local_.sync_directory(path);
  // Sorted, so a file comes before its stub.
  for (const std::string& entry : local_.list(path)) {
    std::string name = folder / entry;
    const bool is_stub = name.ends_with(kStubSuffix);
    if (is_stub) name.resize(name.size() - kStubSuffix.size());
    const FileRecord* record = published.contains(name) ? published.at(name) : nullptr;
    if (local_.is_directory(path / entry)) {
      directories_.insert(name);
      scan(name, published);
    } else if (is_draft(name) || files_.contains(name)) {
      local_.remove(path / entry);
    } else if (is_stub) {
      add_evicted(name, record);
    } else if (!name.starts_with(kOwnPrefix)) {
      add_found(name, record);
    }
  }
}

void Folder::add_found(const std::string& name, const FileRecord* published) {
  const auto local = local_.open(directory_ / name);
  auto file = std::make_shared<StoredFile>(role_of_(name));
  file->size = local->size();
  file->charge = std::make_shared<Evictor::Charge>(tier_.evictor, file->size);
  // A document's name and beginning say nothing of the rest.
  if (published != nullptr && can_be_evicted(file->role, published->size()) &&
      published->index_offset() != 0 && is_copy_of(local_, *local, *published)) {
    file->copy = hold(*published);
    file->published_size = published->size();
  }
  link(name, file);
}

void Folder::add_evicted(const std::string& name, const FileRecord* published) {
  auto file = std::make_shared<StoredFile>(role_of_(name));
  file->is_resident = false;
  try {
    const Stub stub(local_, stub_path(name));
    file->copy = hold(stub.record());
    file->charge = std::make_shared<Evictor::Charge>(tier_.evictor, stub.size_bytes());
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged || published == nullptr) throw;
    file->copy = hold(*published);
  }
  file->published_size = file->size = file->copy.load()->record.size();
  link(name, file);
}

Folder::Change Folder::change_since(const FileRecord& published) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(published.path());
  if (found == files_.end()) return Change::kGone;
  const StoredFile& file = *found->second;
  if (file.copy.load()) return Change::kNone;
  const bool is_same = !can_be_evicted(file.role, published.size()) &&
                       (file.size == published.size() || file.role == Role::kLog) &&
                       has_bytes_of(local_, *local_.open(directory_ / file.name), published);
  return is_same ? Change::kNone : Change::kAltered;
}

void Folder::fall_back_on(const FileRecord& published) {
  const std::lock_guard lock(mutex_);
  if (const auto found = files_.find(published.path()); found != files_.end()) {
    found->second->copy = hold(published);
    found->second->published_size = found->second->size = published.size();
    return;
  }
  // It gets no stub: the next opening will find it in the root again.
  const auto file = std::make_shared<StoredFile>(role_of_(published.path()));
  file->is_resident = false;
  file->copy = hold(published);
  file->published_size = file->size = published.size();
  link(published.path(), file);
}

void Folder::freeze(const std::string& name, const Root& root) {
  auto files = snapshot_of(root).files;
  std::erase_if(files, [&](const auto& each) { return !is_within(each.first, name); });
  const std::lock_guard lock(mutex_);
  frozen_.try_emplace(name, std::move(files));
}

void Folder::thaw(const std::string& name) {
  const std::lock_guard lock(mutex_);
  changes_ += frozen_.erase(name);
}

bool Folder::is_frozen(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return frozen_.contains(name);
}

bool Folder::has_frozen() const {
  const std::lock_guard lock(mutex_);
  return !frozen_.empty();
}

std::shared_ptr<const Copy> Folder::hold(const FileRecord& record) const {
  auto copy = std::make_shared<Copy>(Copy{record});
  copy->record.clear_path();
  for (const ObjectRecord& part : record.parts()) copy->holds.push_back(objects_->hold(part.key()));
  return copy;
}

Snapshot Folder::snapshot_of(const Root& root) const {
  Snapshot snapshot{.directories = {root.directories().begin(), root.directories().end()},
                    .mark = root.mark()};
  for (const FileRecord& record : root.files()) {
    const auto stored = std::make_shared<StoredFile>(role_of_(record.path()));
    stored->is_resident = false;
    snapshot.files[record.path()] = {stored, record.size(), nullptr, hold(record)};
  }
  for (const auto& [branch, lsn] : root.uploaded_lsns()) snapshot.branches.insert(branch);
  return snapshot;
}

}  // namespace varve::remote
