#include "extension/wal/hook.h"

#include <fcntl.h>

#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/client/session.h"
#include "extension/pg/guard.h"
#include "extension/pg/patch.h"
#include "extension/pg/shared_memory.h"

// The hooks run in a critical section, where any error is a PANIC.

namespace varve::wal {
namespace {

// So that the sidecar writes a bulk load while Postgres goes on, and the sync finds little to do.
constexpr uint64_t kSendAheadBytes = 1 << 20;

struct Position {
  // Under WALWriteLock, since one process may write and another sync. All are page boundaries.
  Lsn unsent_from;
  Lsn written_to;
  uint64_t sequence = 0;

  std::atomic<Lsn> acknowledged_to;
  std::atomic<Lsn> durable_head;
  std::atomic<bool> writes_allowed = false;
  uint32_t timeline = 0;
};
pg::Shared<Position> position;

ssize_t (*next_pwrite)(int, const void*, size_t, off_t) = nullptr;
int (*next_fdatasync)(int) = nullptr;

void read_local_wal(Lsn lsn, std::span<char> into) {
  struct OpenSegment {
    Lsn start;
    std::optional<PlainFile> file;
  };
  static auto* const open = new OpenSegment();  // Never destroyed: used by exit callbacks.
  const Lsn start = lsn.round_down(wal_segment_size);
  if (!open->file || open->start != start) {
    open->file.emplace(wal_segment_path(position->timeline, lsn, wal_segment_size), O_RDONLY);
    open->start = start;
  }
  open->file->read(lsn - start, into);
}

void send_written(bool flush) {
  try {
    client::Wait wait(client::Wait::Kind::kCommit);
    position->durable_head =
        client::sidecar().append_wal({position->unsent_from, position->written_to, read_local_wal,
                                      [] { return ++position->sequence; }, flush},
                                     wait);
  } catch (const Error& error) {
    if (error.code() == Code::kSuperseded) client::stop_superseded_server(error);
    throw;
  }
  // The flush that must follow has to carry something.
  position->unsent_from = flush ? position->written_to : position->written_to - kWalPageSize;
  if (flush) position->acknowledged_to = position->written_to;
}

void send_and_wait() {
  if (position->unsent_from != position->written_to) send_written(true);
}

void send_ahead() {
  if (position->written_to - position->unsent_from >= kSendAheadBytes) send_written(false);
}

// A write goes on from the last, or repeats its last page. The pages after a WAL switch have no
// header, so the offset is all there is to go by.
void note_write(std::string_view pages, uint64_t offset) {
  if (!position->writes_allowed) {
    throw Error(Code::kInternal, "recovery did not reach the end of the sidecar's WAL");
  }
  Lsn start = position->written_to;
  if (start.offset_in(wal_segment_size) != offset) start = start - kWalPageSize;
  const auto named = read_at<Lsn>(pages, offsetof(XLogPageHeaderData, xlp_pageaddr), "a WAL page");
  if (start.offset_in(wal_segment_size) != offset || (named != start && named != Lsn{}) ||
      pages.size() % kWalPageSize != 0) {
    throw Error(Code::kInternal, "Postgres wrote WAL at {}, where {} was due", named,
                position->written_to);
  }
  position->unsent_from = std::min(position->unsent_from, start);
  position->written_to = start + pages.size();
}

ssize_t on_pwrite(int fd, const void* data, size_t size, off_t offset) {
  if (*my_wait_event_info != WAIT_EVENT_WAL_WRITE) return next_pwrite(fd, data, size, offset);
  const auto* bytes = static_cast<const char*>(data);
  pg::guard([&] { note_write({bytes, size}, offset); });
  // All or nothing, so that every call is of whole pages.
  for (size_t done = 0; done < size;) {
    const ssize_t put =
        next_pwrite(fd, bytes + done, size - done, offset + static_cast<off_t>(done));
    if (put <= 0 && errno != EINTR) return -1;
    done += std::max<ssize_t>(put, 0);
  }
  // Without fsync, no sync will follow.
  pg::guard(enableFsync ? send_ahead : send_and_wait);
  return static_cast<ssize_t>(size);
}

// The local copy needs no sync: each start restores it from the sidecar.
int on_fdatasync(int fd) {
  if (*my_wait_event_info != WAIT_EVENT_WAL_SYNC) return next_fdatasync(fd);
  pg::guard(send_and_wait);
  return 0;
}

void verify(Lsn commit_end) {
  const Lsn flushed{GetFlushRecPtr(nullptr)};
  if (flushed > position->acknowledged_to.load() ||
      (commit_end <= flushed && commit_end > durable_head())) {
    ereport(PANIC, errmsg("varve: PostgreSQL has flushed WAL that the sidecar does not have"),
            errhint("This build of PostgreSQL bypasses the WAL hook, and cannot be used."));
  }
}

}  // namespace

void install_hook() {
  // Fixed for the server's life, so that all processes agree on where the wait is.
  pg::call([] {
    SetConfigOption("wal_sync_method", "fdatasync", PGC_POSTMASTER, PGC_S_OVERRIDE);
    SetConfigOption("fsync", enableFsync ? "on" : "off", PGC_POSTMASTER, PGC_S_OVERRIDE);
  });
  next_pwrite = pg::intercept("pwrite", on_pwrite);
  next_fdatasync = pg::intercept("fdatasync", on_fdatasync);
}

void reset_hook(Lsn head, uint32_t timeline) {
  position.reset();
  position->unsent_from = position->written_to = head.round_up(kWalPageSize);
  position->acknowledged_to = position->durable_head = head;
  position->timeline = timeline;
}

void allow_writes() { position->writes_allowed = true; }

Lsn durable_head() { return position->durable_head; }

void verify_hook() { verify(Lsn{}); }

void verify_commit() {
  static XLogRecPtr verified = InvalidXLogRecPtr;
  if (std::exchange(verified, XactLastCommitEnd) != XactLastCommitEnd) verify(Lsn{verified});
}

}  // namespace varve::wal
