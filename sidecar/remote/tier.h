#pragma once

#include "sidecar/io/disk.h"
#include "sidecar/io/work_queue.h"
#include "sidecar/remote/bucket.h"
#include "sidecar/remote/evictor.h"
#include "sidecar/remote/keyring.h"
#include "sidecar/remote/stored_file.h"

namespace varve::remote {

// Throws kDamaged unless the file passes its format's checks. A log's first `from` bytes are not
// in question.
using FileCheck = void (*)(io::Disk& disk, const io::Path& path, const StoredFile& file,
                           uint64_t from);

struct TierOptions {
  // Names this sidecar in other sidecars' errors.
  std::string holder;
  // WAL reaches the bucket within this time.
  Clock::duration lag = std::chrono::seconds(10);
  uint64_t disk_limit_bytes = 0;
  // See Evictor.
  Clock::duration timeout = std::chrono::seconds(10);
  Keyring keys;
};

// Since the sidecar started.
struct Traffic {
  std::atomic<uint64_t> uploaded_bytes = 0;
  std::atomic<uint64_t> downloaded_bytes = 0;
  std::atomic<uint64_t> ranged_reads = 0;
  std::atomic<uint64_t> evictions = 0;
};

// The bucket behind the local disk: what all tenants' mirrors share. It must outlive them.
struct Tier {
  static constexpr size_t kUploadThreads = 3;
  static constexpr int kDownloadNiceness = 19;

  io::Disk& local;
  Bucket& bucket;
  TierOptions options;
  // Before each upload.
  FileCheck check = nullptr;
  Evictor evictor{options.disk_limit_bytes, options.timeout};
  Traffic traffic;
  // Somebody waits for a round, of some tenant.
  std::atomic<bool> wants_round = false;
  io::WorkQueue uploads{"varve upload", kUploadThreads, 0};
  // Nobody waits for a download.
  io::WorkQueue downloads{"varve download", 1, kDownloadNiceness};
};

}  // namespace varve::remote
