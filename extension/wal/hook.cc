#include "extension/wal/hook.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/channel.h"
#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/client/session.h"
#include "extension/pg/guard.h"
#include "extension/pg/patch.h"
#include "extension/pg/settings.h"
#include "extension/pg/shared_memory.h"

// The hooks run in a critical section, where any error is a PANIC.

namespace varve::wal {
namespace {

// So that the sidecar writes a bulk load while Postgres goes on, and the sync finds little to do.
constexpr uint64_t kSendAheadBytes = 1 << 20;
// WAL stays in the ring until it has been answered for, and there must be room for one more piece.
constexpr uint64_t kMostUnansweredBytes = channel::kRingBytes - kSendAheadBytes;

struct Position {
  // Under WALWriteLock, since one process may write and another sync. All are page boundaries.
  Lsn unsent_from;
  Lsn written_to;
  Lsn announced_to;
  Lsn ring_from = Lsn::max();
  uint64_t sequence = 0;

  std::atomic<Lsn> acknowledged_to;
  std::atomic<Lsn> durable_head;
  std::atomic<bool> writes_allowed = false;
  std::atomic<bool> is_sending = false;  // Changes under WALWriteLock.
  uint32_t timeline = 0;
};
pg::Shared<Position> position;
bool sync_follows_write = false;

// The newest WAL, where the sidecar can read it.
struct Ring {
  UniqueFd memory = channel::Frames::create(channel::kRingFrames);
  channel::Frames frames{memory, channel::kRingFrames};
};
Ring* ring = nullptr;  // Outlives exit callbacks.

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

client::WalSource wal_between(Lsn from, Lsn to, bool flush) {
  const UniqueFd* memory = client::use_shared_memory ? &ring->memory : nullptr;
  return {from, to, read_local_wal, next_sequence, flush, memory, position->ring_from};
}

void send_to(Lsn end, bool flush, client::WaitPolicy& policy) {
  const Lsn head =
      client::sidecar().append_wal(wal_between(position->unsent_from, end, flush), policy);
  pg::raise_to(position->durable_head, head);  // A new sidecar may still be catching up.
  // The flush that must follow has to carry something.
  position->unsent_from = flush ? end : end - kWalPageSize;
  if (flush) position->acknowledged_to = end;
}

void send_written(bool flush) {
  try {
    client::Wait wait(client::Wait::Kind::kCommit);
    send_to(position->written_to, flush, wait);
  } catch (const Error& error) {
    if (error.code() == Code::kSuperseded) client::stop_superseded_server(error);
    throw;
  }
}

void send_and_wait() {
  if (position->unsent_from != position->written_to) send_written(true);
}

// An announcement repeats the earlier ones, which it may overtake on another process's channel. It
// leaves out the last page, which may change while the sidecar reads it.
void send_ahead() {
  const Lsn from = std::max(position->unsent_from, position->announced_to);
  const Lsn to = position->written_to - kWalPageSize;
  if (position->written_to - position->unsent_from > kMostUnansweredBytes)
    return send_written(false);
  if (position->written_to - from < kSendAheadBytes) return;
  client::Wait wait(client::Wait::Kind::kCommit);
  if (!client::sidecar().announce_wal(wal_between(position->unsent_from, to, false), wait))
    return send_written(false);
  position->announced_to = to;
}

void copy_to_ring(Lsn lsn, std::string_view pages) {
  const Lsn end = lsn + pages.size();
  const Lsn oldest = end - std::min(end.value, channel::kRingBytes);
  position->ring_from = std::max(std::min(position->ring_from, lsn), oldest);
  while (!pages.empty()) {
    const std::span<char> room = ring->frames.from(end - pages.size());
    pages.remove_prefix(pages.copy(room.data(), room.size()));
  }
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
  copy_to_ring(start, pages);
}

// All or nothing, so that every call is of whole pages.
bool write_locally(int fd, std::string_view pages, off_t offset) {
  while (!pages.empty()) {
    const ssize_t put = next_pwrite(fd, pages.data(), pages.size(), offset);
    if (put <= 0 && errno != EINTR) return false;
    pages.remove_prefix(std::max<ssize_t>(put, 0));
    offset += std::max<ssize_t>(put, 0);
  }
  return true;
}

ssize_t on_pwrite(int fd, const void* data, size_t size, off_t offset) {
  if (*my_wait_event_info != WAIT_EVENT_WAL_WRITE) return next_pwrite(fd, data, size, offset);
  if (client::is_replica() && MyBackendType != B_WAL_RECEIVER)
    ereport(PANIC, errmsg("varve: a replica cannot be promoted"));
  if (!position->is_sending) return next_pwrite(fd, data, size, offset);
  for (std::string_view rest(static_cast<const char*>(data), size); !rest.empty();) {
    const std::string_view piece = rest.substr(0, kSendAheadBytes);
    pg::guard([&] { note_write(piece, offset); });
    if (!write_locally(fd, piece, offset)) return -1;
    rest.remove_prefix(piece.size());
    offset += std::ssize(piece);
    // Far away, one call for the whole write takes one round trip.
    if (!rest.empty() && !client::sidecar().streams_wal()) pg::guard(send_ahead);
  }
  pg::guard(sync_follows_write ? send_ahead : send_and_wait);
  return static_cast<ssize_t>(size);
}

// The local copy needs no sync: each start restores it from the sidecar.
int on_fdatasync(int fd) {
  if (*my_wait_event_info != WAIT_EVENT_WAL_SYNC || !position->is_sending)
    return next_fdatasync(fd);
  pg::guard(send_and_wait);
  return 0;
}

void verify(Lsn commit_end) {
  if (!position->is_sending) return;
  const Lsn flushed{GetFlushRecPtr(nullptr)};
  const bool is_behind = flushed > position->acknowledged_to.load() ||
                         (commit_end <= flushed && commit_end > durable_head());
  if (is_behind && position->is_sending) {
    ereport(PANIC, errmsg("varve: PostgreSQL has flushed WAL that the sidecar does not have"),
            errhint("This build of PostgreSQL bypasses the WAL hook, and cannot be used."));
  }
}

// Nobody knows whether a failed commit point has reached the disk, so start again from what has.
void commit_or_panic(const std::function<void()>& commit) {
  CritSectionCount = CritSectionCount + 1;
  pg::guard(commit);
  CritSectionCount = CritSectionCount - 1;
}

// In steps, so that each has a limit on its wait.
void catch_up() {
  constexpr uint64_t kStepBytes = 16 << 20;
  for (Lsn end;
       (end = Lsn{GetFlushRecPtr(nullptr)}.round_down(kWalPageSize)) > position->unsent_from;) {
    const bool is_near = end - position->unsent_from <= kStepBytes;
    client::Wait wait(client::Wait::Kind::kRead);
    send_to(std::min(end, position->unsent_from + kStepBytes), true, wait);
    if (is_near) return;
  }
}

void sync_local_wal() {
  const PlainFile directory("pg_wal", O_RDONLY);
  for (const auto& entry : fs::directory_iterator("pg_wal")) {
    if (const auto file = PlainFile::open_if_exists(entry, O_RDONLY)) file->sync();
  }
  directory.sync();
}

}  // namespace

void install_hook(bool is_plain) {
  // All processes must agree that a sync will come. Where settings may change, the write waits.
  if (!is_plain) pg::insist_on("wal_sync_method", "fdatasync");
  sync_follows_write = enableFsync && std::string_view(GetConfigOption("wal_sync_method", false,
                                                                       false)) == "fdatasync";
  if (sync_follows_write) {
    pg::insist_on("wal_sync_method", "fdatasync");
    pg::insist_on("fsync", "on");
  }
  client::on_missing_wal(send_again);
  next_pwrite = pg::intercept("pwrite", on_pwrite);
  next_fdatasync = pg::intercept("fdatasync", on_fdatasync);
}

void reset_hook() {
  position.reset();
  delete std::exchange(ring, new Ring());
}

void send_from(Lsn head, uint32_t timeline) {
  position->unsent_from = position->written_to = head.round_up(kWalPageSize);
  position->acknowledged_to = position->durable_head = head;
  position->timeline = timeline;
  position->is_sending = true;
}

void begin_sending(Lsn head, uint32_t timeline, const std::function<void()>& commit) {
  position->unsent_from = head.round_down(kWalPageSize);
  position->ring_from = Lsn::max();
  position->durable_head = head;
  position->timeline = timeline;
  for (;;) {
    catch_up();
    const pg::LockGuard lock(WALWriteLock, LW_EXCLUSIVE);
    position->written_to = Lsn{GetXLogWriteRecPtr()}.round_up(kWalPageSize);
    position->unsent_from = std::min(position->unsent_from, position->written_to - kWalPageSize);
    try {
      // Every commit waits meanwhile.
      client::Wait wait(client::Wait::Kind::kGlance);
      send_to(position->written_to, true, wait);
    } catch (const Error& error) {
      if (error.code() != Code::kTimedOut) throw;
      position->unsent_from =
          std::min(position->unsent_from,
                   Lsn{GetFlushRecPtr(nullptr)}.round_down(kWalPageSize) - kWalPageSize);
      continue;
    }
    commit_or_panic(commit);
    position->writes_allowed = true;
    position->is_sending = true;
    return;
  }
}

void end_sending(const std::function<void()>& commit) {
  sync_local_wal();  // So that there is little left for when commits wait.
  const pg::LockGuard lock(WALWriteLock, LW_EXCLUSIVE);
  sync_local_wal();
  commit_or_panic(commit);
  position->is_sending = false;
}

// Given the last page, the sidecar asks for whatever it lacks before that.
void send_again() {
  const pg::LockGuard lock(WALWriteLock, LW_EXCLUSIVE);
  if (!position->is_sending) return;
  position->unsent_from = std::min(position->unsent_from, position->written_to - kWalPageSize);
  send_written(true);
}

uint64_t next_sequence() { return ++position->sequence; }

void allow_writes() { position->writes_allowed = true; }

Lsn durable_head() { return position->durable_head; }

void verify_hook() { verify(Lsn{}); }

void verify_commit() {
  static XLogRecPtr verified = InvalidXLogRecPtr;
  if (std::exchange(verified, XactLastCommitEnd) != XactLastCommitEnd) verify(Lsn{verified});
}

}  // namespace varve::wal
