#include "sidecar/import/initial_copy.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <future>

#include "common/data_directory.h"
#include "common/posix.h"
#include "common/settings.h"
#include "sidecar/import/base_backup.h"
#include "sidecar/import/importer.h"
#include "sidecar/import/settings_watcher.h"
#include "sidecar/import/slot.h"
#include "sidecar/import/source_access.h"

namespace varve::importing {
namespace {

constexpr size_t kCopyBufferBytes = 256 << 10;
constexpr uint64_t kProgressBytes = 16 << 20;

void refuse_custom_managers(const FollowRequest& request) {
  Source::Rows found;
  for (const char* database : {"", "postgres", "template1"}) {
    try {
      found = Source(*database == 0 ? request.conninfo
                                    : with_keys(request.conninfo, {{"dbname", database}}),
                     Source::Protocol::kSql, request.cancelled)
                  .query(
                      "SELECT rm_name FROM pg_catalog.pg_get_wal_resource_managers()"
                      " WHERE NOT rm_builtin AND rm_name NOT LIKE 'varve%'");
      break;
    } catch (const Error&) {
      // The role may be for replication alone. Such a manager's first record is refused too.
    }
  }
  if (found.empty()) return;
  throw Error(Code::kRefused,
              "the source has the custom WAL resource manager \"{}\", which varve cannot redo",
              found[0].at(0))
      .with_hint("Remove its extension from the source's shared_preload_libraries.");
}

uint64_t segment_size_of(Source& source) {
  const std::string text = source.show("wal_segment_size");
  return std::stoull(text) << (text.ends_with("GB") ? 30 : 20);
}

// Sorts the backup's files into pages and skeleton.
class FileSorter {
 public:
  FileSorter(Importer& importer, Source& source) : importer_(importer) {
    add_text(kSourceSettingsFile, portable_settings_of(source));
  }

  void add(const BaseBackup::Entry& entry, const std::function<void()>& after_each_read) {
    const auto relation = entry.is_directory ? std::nullopt : parse_relation_path(entry.path);
    if (relation && has_history(relation->file.fork)) {
      add_pages(*relation, entry, after_each_read);
    } else if (entry.path == kControlFile) {
      control_file_ = read(entry, buffer_.size());
    } else if (entry.path == "backup_label") {
      label_ = read(entry, buffer_.size());
    } else if (is_main_settings_file(entry.path)) {
      add_text(entry.path, settings_for_copies(read_whole(entry)));
    } else if (belongs_in_skeleton(entry.path, entry.is_directory, "") &&
               is_postgres_own(entry.path) && !entry.path.ends_with(".history")) {
      // Anything else may be a log or a key, and no WAL would keep it up to date.
      add_to_skeleton(entry);
    }
  }

  // The source's own is copied last, and may name a later checkpoint than the files have.
  std::string add_control_file(uint32_t pg_major) {
    constexpr std::string_view kField = "CHECKPOINT LOCATION: ";
    const size_t field = label_.find(kField);
    if (field == std::string::npos) throw Error(Code::kInvalid, "the source's backup has no label");
    const Lsn checkpoint = parse_lsn(label_.substr(field + kField.size()));
    std::string bytes =
        wal::with_checkpoint(control_file_, pg_major, importer_.wal().checkpoint_at(checkpoint));
    add_chunk(kControlFile, bytes);
    return bytes;
  }

 private:
  std::string_view read(const BaseBackup::Entry& entry, size_t most) {
    return {buffer_.data(), entry.read({buffer_.data(), most})};
  }

  void add_chunk(std::string_view path, std::string_view data) {
    importer_.add_skeleton_piece(
        {.path = path, .hash = data.empty() ? "" : hash_chunk(data), .data = data});
  }

  std::string read_whole(const BaseBackup::Entry& entry) {
    std::string whole;
    for (std::string_view more; !(more = read(entry, buffer_.size())).empty();) whole += more;
    return whole;
  }

  void add_text(std::string_view path, std::string_view text) {
    for (size_t at = 0; at <= text.size(); at += kSkeletonChunkBytes)
      add_chunk(path, text.substr(at, kSkeletonChunkBytes));
  }

  void add_to_skeleton(const BaseBackup::Entry& entry) {
    if (entry.is_directory) return importer_.add_skeleton_piece({entry.path, true});
    for (size_t size = kSkeletonChunkBytes; size == kSkeletonChunkBytes;) {
      const std::string_view data = read(entry, kSkeletonChunkBytes);
      add_chunk(entry.path, data);
      size = data.size();
    }
  }

  void add_pages(const RelationFile& file, const BaseBackup::Entry& entry,
                 const std::function<void()>& after_each_read) {
    PageKey next{file.file, file.segment * kPagesPerSegment};
    for (size_t size = buffer_.size(); size == buffer_.size(); next.block += size / kPageSize) {
      size = read(entry, buffer_.size()).size();
      // A part of a page is being added just now, and so is in the WAL.
      importer_.add_pages(next, {buffer_.data(), size - size % kPageSize});
      after_each_read();
    }
  }

  Importer& importer_;
  std::string buffer_ = std::string(kCopyBufferBytes, '\0');
  std::string control_file_;
  std::string label_;
};

// Beside the files, so that the source need not keep the WAL of a long copy.
void copy_wal(WalStream& stream, WalImport& wal, const std::atomic<Lsn>& end, bool may_release) {
  for (Lsn confirmed; wal.head() < end.load();) {
    if (const auto piece = stream.next(std::chrono::milliseconds(10)))
      wal.add(piece->lsn, piece->bytes);
    if (stream.has_ended()) return;
    if (wal.head() - confirmed < kProgressBytes) continue;
    confirmed = wal.head();
    stream.confirm(confirmed);
    if (may_release) stream.release(confirmed);
  }
}

void commit_copy(tenant::Registry& registry, Importer& importer, const Importer::End& end,
                 const std::string& conninfo) {
  registry.try_redo(end.tenant);
  Access access(registry.disk(), registry.home(), end.source.value());
  access.set_conninfo(conninfo);
  try {
    importer.finish(end);
  } catch (const Error&) {
    // A group may take longer to serve it than it is waited for.
    if (!importer.is_adopted()) access.remove();
    throw;
  }
}

}  // namespace

void make_initial_copy(tenant::Registry& registry, const FollowRequest& request) {
  std::atomic<bool> has_failed = false;
  const Cancelled cancelled = [&] { return has_failed || request.cancelled(); };
  Source files(request.conninfo, Source::Protocol::kReplication, cancelled);
  const wal::WalFormat format = wal::wal_format(files.pg_major(), segment_size_of(files));
  if (files.pg_major() != request.pg_major) {
    throw Error(Code::kInvalid, "the source runs PostgreSQL {}, not {}", files.pg_major(),
                request.pg_major);
  }
  if (files.show("block_size") != std::to_string(kPageSize) ||
      files.show("wal_block_size") != std::to_string(kWalPageSize)) {
    throw Error(Code::kInvalid, "the source's block size is not {} bytes", kPageSize)
        .with_hint("Move it with pg_dump to a PostgreSQL that is built with the default sizes.");
  }
  refuse_custom_managers(request);

  Source log(request.conninfo, Source::Protocol::kReplication, cancelled);
  const std::string slot = "varve_" + random_id().substr(0, 16);
  log.run(fmt::format("CREATE_REPLICATION_SLOT {}_copy TEMPORARY PHYSICAL RESERVE_WAL", slot));
  BaseBackup backup(files);
  Importer importer(registry, request.tenant,
                    {format, backup.start(), WalImport::Origin::kFollowed});
  FileSorter sorter(importer, log);

  const bool may_release = standing_with(log) == Standing::kAsynchronous;
  WalStream stream(log, slot + "_copy", backup.timeline(),
                   backup.start().round_down(format.segment_size));
  std::atomic<Lsn> end = Lsn::max();
  auto copying_wal =
      std::async(std::launch::async, [&] { copy_wal(stream, importer.wal(), end, may_release); });
  const absl::Cleanup stop_copying = [&] { has_failed = true; };
  const auto finish_wal = [&] {
    copying_wal.get();
    log.end_copy();
  };
  uint64_t reported = 0;
  const auto after_each_read = [&] {
    if (backup.received_bytes() - reported < kProgressBytes) return;
    reported = backup.received_bytes();
    request.progress(reported, backup.estimated_bytes());
    if (copying_wal.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    finish_wal();
    throw Error(Code::kRefused, "the source was stopped or promoted during the copy");
  };
  end = format.boundary_at(
      backup.read([&](const auto& entry) { sorter.add(entry, after_each_read); }));
  finish_wal();
  importer.wal().flush();

  Importer::End finish{.lsn = end, .primary = follower_record()};
  finish.tenant.set_pg_major(request.pg_major);
  finish.tenant.set_pg_bindir(request.pg_bindir);
  finish.tenant.set_control_file(sorter.add_control_file(request.pg_major));
  finish.source.emplace();
  finish.source->set_conninfo(without_secrets(request.conninfo));
  finish.source->set_slot(slot);
  finish.source->set_timeline(backup.timeline());
  finish.pg_minor = files.version() % 10000;
  commit_copy(registry, importer, finish, request.conninfo);
  try {
    log.run(fmt::format("DROP_REPLICATION_SLOT {}_copy", slot));
  } catch (const Error&) {
    // It goes with the connection. This only makes room for the follower's sooner.
  }
}

}  // namespace varve::importing
