#include <fcntl.h>

#include "common/address.h"
#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/client/import.h"
#include "extension/client/session.h"
#include "extension/moving/move.h"
#include "extension/moving/release.h"
#include "extension/pg/guard.h"
#include "extension/pg/live_copy.h"
#include "extension/start/configuration.h"
#include "extension/start/local_wal.h"
#include "extension/start/skeleton_uploader.h"
#include "extension/start/start.h"
#include "extension/wal/hook.h"
#include "extension/wal/retention.h"

extern "C" {
#include <storage/checksum.h>
}

namespace varve::moving {
namespace {

using namespace std::chrono_literals;
using client::Mode;
using client::Wait;

constexpr size_t kAttachChunkBytes = 512 << 10;
constexpr int kSkeletonTries = 5;
constexpr int kChecksumTries = 5;
// A transaction that we wait for may be waiting for ours: CREATE INDEX CONCURRENTLY does.
constexpr auto kDrainTimeout = 10s;

void check_can_attach(bool confirmed) {
  if (!client::is_plain()) {
    throw Error(Code::kRefused, "this server is already on {}",
                client::sidecar().target().ref.text());
  }
  if (!confirmed) {
    throw Error(Code::kRefused,
                "once this server is attached, file-level backups such as pgBackRest, "
                "pg_basebackup or rsync will no longer hold its data")
        .with_hint(
            "Back up the sidecar's directory instead, or use pg_dump. To go on, add confirm => "
            "true.");
  }
  start::check_wal_is_usable();
}

// Streams the cluster as of a checkpoint that a LiveCopy began with, or a later one.
class Copy {
 public:
  Copy(Move& move, const ClaimFile& claim) : move_(move) {
    for (int tries = 1;; ++tries) {
      try {
        send_skeleton(claim);
        return;
      } catch (const Error& error) {
        if (error.code() != Code::kCancelled || tries == kSkeletonTries) throw;
      }
    }
  }

  void send_pages() {
    const auto [files, size_bytes] = find_files_with_history(".");
    total_bytes_ = size_bytes;
    for (const auto& file : files) send_file(file);
  }

  void finish() {
    const Lsn end = cache::flush_wal();
    for (Lsn lsn = first_segment(); lsn < end;) {
      const std::span chunk(buffer_.data(), std::min<uint64_t>(end - lsn, buffer_.size()));
      const auto segment =
          PlainFile::open_if_exists(wal_segment_path(timeline(), lsn, wal_segment_size), O_RDONLY);
      if (!segment) {
        throw Error(Code::kRefused, "the WAL at {} has already been removed", lsn)
            .with_hint("Raise max_slot_wal_keep_size while the server is being attached.");
      }
      segment->read(lsn.offset_in(wal_segment_size), chunk);
      Wait wait(Wait::Kind::kRead);
      import_->add_wal(lsn, {chunk.data(), chunk.size()}, wait);
      lsn = lsn + chunk.size();
    }
    Wait wait(Wait::Kind::kLongJob);  // The sidecar has a server recover all that WAL.
    import_->finish(end, wait);
  }

  uint32_t timeline() const { return control_.checkPointCopy.ThisTimeLineID; }

 private:
  void send_skeleton(const ClaimFile& claim) {
    const std::string control_file = start::read_control_file();
    control_file.copy(reinterpret_cast<char*>(&control_), sizeof control_);
    Wait wait(Wait::Kind::kRead);
    import_.emplace(client::sidecar().target(),
                    client::Import::Header{fs::path(my_exec_path).parent_path(),
                                           PG_MAJORVERSION_NUM, control_file, claim.token},
                    wait);
    SkeletonCopier copier = start::make_skeleton_copier();
    start::copy_skeleton(copier, control_file, [&](const SkeletonPiece& piece) {
      Wait each(Wait::Kind::kRead);
      import_->add_skeleton_piece(piece, each);
    });
  }

  // What the file gains or loses meanwhile is in the WAL.
  void send_file(const FoundRelationFile& found) {
    const auto file = PlainFile::open_if_exists(found.path, O_RDONLY);
    PageKey first{found.id.file, found.id.segment * kPagesPerSegment};
    for (size_t size = buffer_.size(); file && size == buffer_.size();
         first.block += size / kPageSize) {
      move_.show_progress("copying pages to the sidecar", sent_bytes_, total_bytes_);
      size = read_verified(*file, first);
      Wait wait(Wait::Kind::kRead);
      import_->add_pages(first, {buffer_.data(), size}, wait);
      sent_bytes_ += size;
    }
  }

  // A compute sets the checksum of each page that it fetches, which would hide damage from now on.
  size_t read_verified(const PlainFile& file, const PageKey& first) {
    for (int tries = 1;; ++tries) {
      const size_t count =
          file.read_some(first.block % kPagesPerSegment * kPageSize, buffer_) / kPageSize;
      PageKey key = first;
      while (key.block < first.block + count &&
             is_sound(&buffer_[(key.block - first.block) * kPageSize], key.block))
        ++key.block;
      if (key.block == first.block + count) return count * kPageSize;
      if (tries == kChecksumTries)
        throw Error(Code::kDamaged, "{} fails its checksum", describe(key));
      pause();  // It may have been read while it was being written.
    }
  }

  bool is_sound(char* page, uint32_t block) const {
    return !DataChecksumsEnabled() || PageIsNew(page) ||
           PageGetLSN(page) >= control_.checkPointCopy.redo ||
           pg_checksum_page(page, block) == reinterpret_cast<PageHeader>(page)->pd_checksum;
  }

  // A new directory needs what the slots and the archiver have yet to read, too.
  Lsn first_segment() const {
    Lsn first = Lsn{control_.checkPointCopy.redo}.round_down(wal_segment_size);
    const Lsn wanted = start::oldest_wanted_wal().value_or(first);
    while (first > wanted &&
           fs::exists(wal_segment_path(timeline(), first - 1, wal_segment_size))) {
      first = first - wal_segment_size;
    }
    return first;
  }

  Move& move_;
  ControlFileData control_{};
  std::optional<client::Import> import_;
  std::string buffer_ = std::string(kAttachChunkBytes, '\0');
  uint64_t sent_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

// Until then, our own files are the only other copy.
void await_first_upload() {
  for (bool is_first = true;; pause()) {
    {
      Wait wait(Wait::Kind::kRead);
      if (!client::sidecar().progress(wait).awaits_first_upload) return;
    }
    if (std::exchange(is_first, false))
      pg::notice("waiting until the sidecar's bucket has the copy");
  }
}

void copy_and_commit(Move& move, const ClaimFile& claim) {
  start::save_portable_settings();
  const pg::LiveCopy live;
  Copy copy(move, claim);
  copy.send_pages();
  copy.finish();

  Wait wait(Wait::Kind::kRead);
  const client::EpochStart begun =
      client::sidecar().begin_epoch(claim, start::server_id(), pg::running_minor(), wait);
  client::set_target(begun.target);
  ClaimFile{claim.ref,       claim.token, "", begun.target.epoch, begun.target.branch_id,
            begun.take_overs}
      .save(DataDir, kAttachingFile);
  wal::keep_from(begun.uploaded);
  await_first_upload();
  alter_system_until_release({{"varve.branch", claim.ref.text()},
                              {"varve.sidecar", begun.target.socket},
                              {"full_page_writes", "on"},
                              {"wal_consistency_checking", kLibraryGuard}});
  cache::page_cache().clear();
  wal::begin_sending(begun.head, copy.timeline(), [] {
    fs::rename(kAttachingFile, kClaimFile);
    PlainFile(kComputeFolder, O_RDONLY).sync();
    client::set_mode(Mode::kDraining);
    note_stale_files();
  });
}

void wait_for_freed_space() {
  const auto deadline = std::chrono::steady_clock::now() + kDrainTimeout;
  for (const uint64_t noted = stale_files_noted(); stale_files_freed() < noted; pause()) {
    if (client::mode() != Mode::kDraining || std::chrono::steady_clock::now() < deadline) continue;
    return pg::notice(
        "the local space will be freed when the transactions that are running now have ended");
  }
}

}  // namespace

void attach(const std::string& tenant, bool confirmed) {
  check_name("tenant", tenant);
  Move move("varve.attach()");
  check_can_attach(confirmed);
  if (pg::is_sending_base_backup()) {
    throw Error(Code::kRefused, "a base backup is running")
        .with_hint("Try again when it has ended.");
  }
  const ClaimFile claim{{tenant, std::string(kMainBranch)}, random_id()};
  {
    Wait wait(Wait::Kind::kGlance);
    release(wait);
    client::set_target({sidecar_address(client::address), claim.ref});
    client::sidecar().require_new_tenant(wait);
  }
  claim.save(DataDir, kAttachingFile);
  try {
    copy_and_commit(move, {claim.ref, claim.token, claim.token});
  } catch (...) {
    try_to_release();
    throw;
  }
  alter_system({{"full_page_writes", pg::feeds_plain_recovery() ? "on" : "off"}});
  reload_settings();
  pg::notice(fmt::format("attached as {}; freeing the local space", claim.ref.text()));
  wait_for_freed_space();
}

}  // namespace varve::moving
