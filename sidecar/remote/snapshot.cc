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

bool Snapshot::extend(const Snapshot& later) {
  if (later.log_gaps != log_gaps) return false;
  for (const auto& [name, file] : later.files) {
    if (!is_urgent(file.stored->role) || !directories.contains(io::Path(name).parent_path()))
      continue;
    ensure(file.copy != nullptr, "urgent files are uploaded first");
    files[name] = file;
  }
  return true;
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
