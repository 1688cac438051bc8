// A replication slot would do this too, but users would see it, could drop it, and would need room
// for it. So each checkpoint is given a wal_keep_size that reaches back far enough.
#include "extension/wal/retention.h"

#include "extension/client/attachment.h"
#include "extension/pg/patch.h"
#include "extension/pg/postgres.h"
#include "extension/pg/shared_memory.h"

namespace varve::wal {
namespace {

struct Retention {
  std::atomic<Lsn> from = Lsn::max();
};

pg::Shared<Retention> retention;
ssize_t (*next_control_write)(int, const void*, size_t) = nullptr;

void set_keep_size() {
  wal_keep_size_mb =
      static_cast<int>(std::strtol(GetConfigOptionResetString("wal_keep_size"), nullptr, 10));
  const Lsn from = retention->from;
  if (client::is_plain() || from == Lsn::max()) return;
  const Lsn end = std::max(Lsn{GetXLogInsertRecPtr()}, from);
  const uint64_t needed_mb =
      (end.round_up(wal_segment_size) - from.round_down(wal_segment_size)) >> 20;
  wal_keep_size_mb = static_cast<int>(std::clamp<uint64_t>(needed_mb, wal_keep_size_mb, INT_MAX));
}

// A checkpoint writes the control file after its record, and takes no new settings between that and
// the removal of old segments.
ssize_t on_control_write(int fd, const void* data, size_t size) {
  if (*my_wait_event_info == WAIT_EVENT_CONTROL_FILE_WRITE_UPDATE &&
      (AmCheckpointerProcess() || !IsUnderPostmaster)) {
    set_keep_size();
  }
  return next_control_write(fd, data, size);
}

}  // namespace

void install_retention() { next_control_write = pg::intercept("write", on_control_write); }

void reset_retention() { retention.reset(); }

void keep_from(std::optional<Lsn> uploaded) { retention->from = uploaded.value_or(Lsn::max()); }

}  // namespace varve::wal
