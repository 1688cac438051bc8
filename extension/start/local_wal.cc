#include "extension/start/local_wal.h"

#include <fcntl.h>

#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/posix.h"

namespace varve::start {
namespace {

constexpr const char* kArchiveStatus = "pg_wal/archive_status";

// What is missing of the segment reads as zeros.
void allocate(const PlainFile& segment) {
  if (const int error = ::posix_fallocate(segment.fd(), 0, wal_segment_size); error != 0) {
    throw Error::from_errno(error, "could not allocate a WAL segment");
  }
}

void write_wal(uint32_t timeline, Lsn lsn, std::string_view bytes) {
  while (!bytes.empty()) {
    const uint64_t offset = lsn.offset_in(wal_segment_size);
    const std::string_view part = bytes.substr(0, wal_segment_size - offset);
    const PlainFile segment(wal_segment_path(timeline, lsn, wal_segment_size), O_RDWR | O_CREAT);
    if (offset == 0) allocate(segment);
    segment.write(offset, part);
    bytes.remove_prefix(part.size());
    lsn = lsn + part.size();
  }
}

}  // namespace

std::string boot_id() {
  const PlainFile file("/proc/sys/kernel/random/boot_id", O_RDONLY);
  std::string id(64, '\0');
  id.resize(file.read_some(0, id));
  return id;
}

std::optional<ReplicationSlotPersistentData> read_slot(const fs::path& state_file) {
  constexpr size_t kSlotFileHeaderBytes = 16;
  const std::string state = read_file(state_file).value_or("");
  ReplicationSlotPersistentData slot{};
  if (state.size() < kSlotFileHeaderBytes + sizeof slot) return std::nullopt;
  state.copy(reinterpret_cast<char*>(&slot), sizeof slot, kSlotFileHeaderBytes);
  return slot;
}

std::optional<Lsn> oldest_wanted_wal() {
  Lsn oldest = Lsn::max();
  for (const auto& entry : fs::directory_iterator("pg_replslot")) {
    const auto slot = read_slot(entry.path() / "state");
    if (slot && slot->restart_lsn != InvalidXLogRecPtr)
      oldest = std::min(oldest, Lsn{slot->restart_lsn});
  }
  for (const auto& entry : fs::directory_iterator(kArchiveStatus)) {
    const auto start = parse_wal_segment_name(entry.path().filename().native(), wal_segment_size);
    if (start && entry.path().extension() == ".ready") oldest = std::min(oldest, *start);
  }
  return oldest == Lsn::max() ? std::nullopt : std::optional(oldest);
}

void fetch_wal(const ControlFileData& control, Lsn from, client::WaitPolicy& policy) {
  for (const char* directory : {kArchiveStatus, "pg_replslot"}) make_private_directories(directory);
  const uint32_t timeline = control.checkPointCopy.ThisTimeLineID;
  // Local WAL is never synced, so the older part can be trusted only until the machine restarts.
  const std::string boot = boot_id();
  from = std::min(from, Lsn{control.checkPointCopy.redo});
  if (read_file(kBootFile) != boot) from = std::min(from, oldest_wanted_wal().value_or(from));

  client::sidecar().read_wal(
      from.round_down(wal_segment_size),
      [&](Lsn lsn, std::string_view bytes) { write_wal(timeline, lsn, bytes); }, policy);
  write_file(kBootFile, boot);
}

// Postgres may have written records that never reached the sidecar. None was acknowledged.
void cut_wal(uint32_t timeline, Lsn head) {
  for (const char* directory : {"pg_wal", kArchiveStatus}) {
    for (const auto& entry : fs::directory_iterator(directory)) {
      const auto start = parse_wal_segment_name(entry.path().filename().native(), wal_segment_size);
      // A segment that is unfinished again must not be archived yet.
      const uint64_t kept_if_before = directory == kArchiveStatus ? wal_segment_size - 1 : 0;
      if (start && *start + kept_if_before >= head) fs::remove(entry);
    }
  }
  if (const uint64_t offset = head.offset_in(wal_segment_size); offset != 0) {
    const PlainFile segment(wal_segment_path(timeline, head, wal_segment_size), O_RDWR);
    segment.resize(offset);
    allocate(segment);
  }
}

}  // namespace varve::start
