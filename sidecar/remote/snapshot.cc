#include "sidecar/remote/snapshot.h"

#include "common/error.h"

namespace varve::remote {

bool Snapshot::File::note_upload() {
  if (copy) return true;
  auto latest = stored->copy.load();
  if (!latest || latest->record.size() < size) return false;
  copy = std::move(latest);
  open.reset();
  return true;
}

bool Snapshot::note_uploads() {
  bool all = true;
  for (auto& [name, file] : files) all &= file.note_upload();
  return all;
}

std::string Snapshot::damage() const {
  for (const auto& [name, file] : files) {
    if (const auto found = file.stored->damage.load(); found && !file.copy) return *found;
  }
  return "";
}

void Snapshot::extend(const Snapshot& later) {
  const auto knows_folder_of = [&](const std::string& name) {
    return directories.contains(io::Path(name).parent_path());
  };
  // Only a manifest that we have can lag, and with it the files in the folders beside it.
  std::set<io::Path> with_manifests;
  for (const auto& [name, file] : files) {
    if (file.stored->role == Role::kManifest) with_manifests.insert(io::Path(name).parent_path());
  }
  const auto lags = [&](const io::Path& name, const File& file) {
    return (file.stored->role == Role::kIndexed || file.stored->role == Role::kManifest) &&
           (with_manifests.contains(name.parent_path()) ||
            with_manifests.contains(name.parent_path().parent_path()));
  };
  const bool takes_all = std::ranges::all_of(later.files, [&](const auto& each) {
    return each.second.copy || lags(each.first, each.second);
  });

  for (const auto& [name, file] : later.files) {
    if (takes_all ? lags(name, file) : !is_urgent(file.stored->role) || !knows_folder_of(name))
      continue;
    ensure(file.copy != nullptr, "urgent files are uploaded first");
    files[name] = file;
  }
  if (!takes_all) return;
  mark = later.mark;
  // Logs stay, since the manifests that lag may need them.
  std::erase_if(files, [&](const auto& each) {
    const Role role = each.second.stored->role;
    return (role == Role::kDocument || role == Role::kBulk) && !later.files.contains(each.first);
  });
  directories.insert(later.directories.begin(), later.directories.end());
  branches.insert(later.branches.begin(), later.branches.end());
}

void Snapshot::describe(Root& root) const {
  for (const std::string& name : directories) root.add_directories(name);
  for (const auto& [name, file] : files) {
    FileRecord& record = *root.add_files() = file.copy->record;
    record.set_path(name);
    if (record.size() == file.size) continue;
    // A log has grown since. It is the last of its folder, so nobody will need its edges.
    record.set_size(file.size);
    record.clear_index_offset();
  }
}

void Snapshot::note_published() const {
  for (const auto& [name, file] : files) file.stored->published_size = file.size;
}

}  // namespace varve::remote
