// One file of a tenant, which is on the local disk, in the bucket, or both.
#pragma once

#include "sidecar/io/disk.h"
#include "sidecar/remote/evictor.h"
#include "sidecar/remote/objects.h"
#include "sidecar/remote/root.pb.h"

namespace varve::remote {

enum class Role {
  kDocument,  // Stays on the local disk.
  kClaim,     // A document that says who wrote a log, and so must never be published behind it.
  kManifest,  // A document that names indexed files, and so waits for their uploads.
  kLog,       // One of a folder's run of files, of which the last grows. They are published first.
  kBulk,      // Written once.
  kIndexed,   // The same, but a container whose trailer stays when it is evicted.
};

// Smaller files are always on the local disk.
inline constexpr uint64_t kSmallFileBytes = 64 << 10;

inline bool can_be_evicted(Role role, uint64_t size) {
  return (role == Role::kLog || role == Role::kBulk || role == Role::kIndexed) &&
         size > kSmallFileBytes;
}

inline bool is_urgent(Role role) { return role == Role::kLog || role == Role::kClaim; }

// Where the bucket has the beginning of a file, or all of it. The record has no path.
struct Copy {
  FileRecord record;
  std::vector<Objects::Hold> holds;  // For each part.
};

class OpenFile;

struct StoredFile {
  explicit StoredFile(Role its_role) : role(its_role) {}

  bool is_uploaded() const {
    const auto known = copy.load();
    return !is_growing && known && known->record.size() >= size;
  }

  const Role role;
  // As far as it is settled.
  std::atomic<uint64_t> size = 0;
  std::atomic<bool> is_growing = false;
  // As far as a published root has it.
  std::atomic<uint64_t> published_size = 0;
  std::atomic<std::shared_ptr<const Copy>> copy;
  std::mutex upload_mutex;
  std::atomic<bool> is_queued = false;           // For an upload.
  std::atomic<bool> resists_encryption = false;  // An object of it is damaged.
  // Why its last upload was refused.
  std::atomic<std::shared_ptr<const std::string>> damage;
  // It was written since the sidecar started, so no crash has left it a torn end.
  std::atomic<bool> is_new = false;
  std::atomic<Clock::time_point> used_at = Clock::now();
  std::atomic<Clock::time_point> may_download_at;

  // The rest is under its folder's lock.
  std::string name;
  bool is_removed = false;
  bool is_resident = true;
  std::shared_ptr<Evictor::Charge> charge;
  std::weak_ptr<OpenFile> open;
};

// What the readers of a file share. It keeps the file readable even after its removal.
class OpenFile {
 public:
  explicit OpenFile(std::shared_ptr<StoredFile> stored) : stored_(std::move(stored)) {}

  StoredFile& stored() const { return *stored_; }
  const std::shared_ptr<StoredFile>& shared_stored() const { return stored_; }

  // Null while it is evicted.
  std::shared_ptr<io::File> local() const {
    const std::lock_guard lock(mutex_);
    return local_;
  }

  void set_local(std::shared_ptr<io::File> local, std::shared_ptr<Evictor::Charge> charge) {
    const std::lock_guard lock(mutex_);
    local_.swap(local);
    charge_.swap(charge);
  }

 private:
  std::shared_ptr<StoredFile> stored_;
  mutable std::mutex mutex_;
  std::shared_ptr<io::File> local_;
  std::shared_ptr<Evictor::Charge> charge_;
};

}  // namespace varve::remote
