// How a folder's files go to the bucket, leave the local disk, and come back.
#include <absl/cleanup/cleanup.h>

#include "common/checksum.h"
#include "common/error.h"
#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/remote/folder.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {
namespace {

constexpr std::chrono::seconds kDownloadRetryInterval{1};
constexpr std::chrono::minutes kDamagedRetryInterval{1};

auto removing(io::Disk& disk, io::Path draft) {
  return absl::Cleanup([&disk, draft = std::move(draft)] {
    try {
      disk.remove(draft);
    } catch (const std::exception&) {
      // It goes when the folder is next opened.
    }
  });
}

}  // namespace

void Folder::upload(const OpenFile& file, uint64_t size) {
  const std::shared_lock uploading(uploading_);
  std::unique_lock lock(mutex_);
  const std::string name = file.stored().name;
  // So that a published log file can be missing only if it has been lost.
  if (const StoredFile& stored = file.stored();
      stored.role == Role::kLog && !stored.is_removed && !stored.copy.load())
    local_.sync_directory((directory_ / name).parent_path());
  lock.unlock();
  remote::upload(tier_, *objects_, file, size, name);
}

void Folder::upload_soon(const std::shared_ptr<StoredFile>& file) {
  if (objects_->generation() == 0 || file->is_queued.exchange(true)) return;
  tier_.uploads.push([weak_folder = weak_from_this(), weak_file = std::weak_ptr(file)] {
    const auto folder = weak_folder.lock();
    const auto wanted = weak_file.lock();
    return !folder || !wanted || folder->upload_if_wanted(wanted);
  });
}

bool Folder::upload_if_wanted(const std::shared_ptr<StoredFile>& file) {
  try {
    std::unique_lock lock(mutex_);
    const auto open = objects_->generation() != 0 ? open_stored(file) : nullptr;
    lock.unlock();
    if (open) upload(*open, file->size);
  } catch (const std::exception& error) {
    // It stays marked as queued, so that it does not hold up the others again.
    if (file->damage.load()) return true;
    // The bucket's own troubles are reported by the mirror.
    if (objects_->generation() != 0 && tier_.bucket.problem().empty())
      log::warn("could not upload a file: {}", error.what());
    return false;
  }
  file->is_queued = false;
  return true;
}

Forecast Folder::forecast() const {
  std::multimap<Clock::time_point, std::shared_ptr<const Copy>, std::greater<>> by_use;
  std::unique_lock lock(mutex_);
  for (const auto& [name, file] : files_) {
    const auto copy = file->copy.load();
    if (copy && copy->record.index_offset() != 0 && file->is_uploaded() && file->role != Role::kLog)
      by_use.emplace(file->used_at, copy);
  }
  lock.unlock();
  Forecast forecast;
  for (const auto& [time, copy] : by_use) *forecast.add_files() = copy->record;
  return forecast;
}

void Folder::download_all(const HasRoom& has_room) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, file] : files_) {
    if (!file->is_resident) download_soon(file, has_room);
  }
}

bool Folder::survey(std::vector<Evictor::Candidate>& candidates, bool hurry) {
  // While the bucket is down, what is here is all that can be read.
  if (objects_->generation() == 0 || !tier_.bucket.problem().empty()) return false;
  bool more_soon = false;
  const std::lock_guard lock(mutex_);
  io::Path later_folder;
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile views::reverse.
  for (auto each = files_.rbegin(); each != files_.rend(); ++each) {
    const auto& [name, file] = *each;
    if (is_draft(name)) continue;
    const bool is_log = file->role == Role::kLog;
    // A torn end is allowed in a log's last file, so damage on the way could pass for one.
    if (const io::Path folder = is_log ? io::Path(name).parent_path() : io::Path();
        is_log && std::exchange(later_folder, folder) != folder) {
      continue;
    }
    if (!file->is_resident || file->is_growing || !can_be_evicted(file->role, file->size)) continue;
    if (is_log && file->published_size < file->size) {
      // Were we to lose the tenant, this would be the only copy.
      more_soon |= expects_roots_;
      if (hurry) tier_.wants_round = wants_root_ = true;
    } else if (!file->is_uploaded()) {
      more_soon = true;
    } else if (const uint64_t kept = edge_bytes(file->copy.load()->record);
               2 * kept <= file->size) {
      candidates.push_back({file->used_at, file->size - kept,
                            [self = shared_from_this(), stored = file] { self->evict(stored); }});
    }
  }
  return more_soon;
}

void Folder::evict(const std::shared_ptr<StoredFile>& file) {
  const io::Unlimited unlimited;
  std::unique_lock lock(mutex_);
  if (file->is_removed || !file->is_resident) return;
  const auto open = open_stored(file);
  const io::Path draft = draft_path();
  lock.unlock();

  const auto remove_draft = removing(local_, draft);
  const auto copy = file->copy.load();
  if (!copy) return;
  const auto local = open->local();
  const std::string edges = read_edges(local_, *local, copy->record);
  // If ours have been damaged since, the bucket's will serve.
  const bool are_right = crc32c(edges) == copy->record.edges_crc();
  const uint64_t size = write_stub(local_, draft, copy->record, are_right ? edges : "");

  lock.lock();
  if (file->is_removed || file->copy.load() != copy) return;
  const io::Path path = directory_ / file->name;
  local_.rename(draft, stub_path(file->name));
  auto remove_stub = removing(local_, stub_path(file->name));
  local_.sync_directory(path.parent_path());
  local_.remove(path);
  std::move(remove_stub).Cancel();
  file->is_resident = false;
  file->charge = std::make_shared<Evictor::Charge>(tier_.evictor, size);
  open->set_local(nullptr, nullptr);
  ++tier_.traffic.evictions;
  lock.unlock();  // Before the file is closed, which is what takes time.
}

bool Folder::read_from_stub(const StoredFile& file, uint64_t offset, std::span<char> into) {
  if (!is_within_edges(file.copy.load()->record, offset, into.size())) return false;
  std::unique_lock lock(mutex_);
  if (file.is_removed) return false;
  const io::Path path = stub_path(file.name);
  lock.unlock();
  try {
    return Stub(local_, path).read(offset, into);
  } catch (const Error&) {
    return false;  // It is damaged, or has just gone.
  }
}

void Folder::download_soon(const std::shared_ptr<StoredFile>& file, const HasRoom& has_room) {
  auto due = file->may_download_at.load();
  if (due > Clock::now() ||
      !file->may_download_at.compare_exchange_strong(due, Clock::time_point::max()))
    return;
  tier_.downloads.push([weak_folder = weak_from_this(), weak_file = std::weak_ptr(file), has_room] {
    const auto folder = weak_folder.lock();
    const auto wanted = weak_file.lock();
    if (!folder || !wanted) return true;
    Clock::duration pause = kDownloadRetryInterval;
    try {
      if (!has_room || has_room(wanted->size)) folder->bring_back(wanted);
    } catch (const std::exception& error) {
      // The next owner may have deleted the objects of a tenant that has left.
      if (folder->tier_.bucket.problem().empty() && folder->objects_->generation() != 0) {
        log::error("could not download a file: {}", error.what());
        pause = kDamagedRetryInterval;
      }
    }
    wanted->may_download_at = Clock::now() + pause;
    return true;
  });
}

void Folder::bring_back(const std::shared_ptr<StoredFile>& file) {
  std::unique_lock lock(mutex_);
  if (file->is_removed || file->is_resident) return;
  lock.unlock();
  if (tier_.evictor.make_room_to_download(file->size)) replace_by_download(file);
}

bool Folder::fetch_again(const io::Path& path) {
  std::unique_lock lock(mutex_);
  const auto found = files_.find(name_of(path).value_or(""));
  if (found == files_.end() || !found->second->is_resident || !found->second->is_uploaded())
    return false;
  const auto file = found->second;
  lock.unlock();
  replace_by_download(file);
  return true;
}

bool Folder::upload_again(const std::shared_ptr<StoredFile>& file) {
  const std::scoped_lock locks(file->upload_mutex, mutex_);
  if (!file->is_resident) return false;
  file->copy.store({});
  ++changes_;
  return true;
}

void Folder::replace_by_download(const std::shared_ptr<StoredFile>& file) {
  std::unique_lock lock(mutex_);
  const io::Path draft = draft_path();
  const auto copy = file->copy.load();
  if (!copy) return;
  lock.unlock();
  auto charge = std::make_shared<Evictor::Charge>(tier_.evictor, file->size);
  const auto remove_draft = removing(local_, draft);
  download(tier_, copy->record, draft);

  lock.lock();
  if (file->is_removed) return;
  const io::Path path = directory_ / file->name;
  local_.rename(draft, path);
  auto remove_file = removing(local_, file->is_resident ? draft : path);
  local_.sync_directory(path.parent_path());
  std::shared_ptr<io::File> local = local_.open(path);
  std::move(remove_file).Cancel();
  file->is_resident = true;
  file->used_at = Clock::now();
  file->charge = std::move(charge);
  if (const auto open = file->open.lock()) open->set_local(std::move(local), file->charge);
  local_.remove(stub_path(file->name));
}

}  // namespace varve::remote
