#include "sidecar/group/replay.h"

#include "common/bytes.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/metadata/files.h"
#include "sidecar/remote/folder.h"

namespace varve::group {
namespace {

using remote::JournalEntry;

constexpr uint64_t kGatheredBytes = 1 << 20;

io::Path draft_of(const io::Path& path) { return path.native() + ".tmp"; }

}  // namespace

std::string encode_entry(const JournalEntry& entry) {
  std::string bytes;
  append(bytes, static_cast<uint32_t>(entry.ByteSizeLong()));
  ensure(entry.AppendToString(&bytes), "an entry of the journal is under 2 GiB");
  return bytes;
}

void Replay::add(std::string_view bytes) {
  unread_ += bytes;
  std::string_view rest = unread_;
  while (rest.size() >= sizeof(uint32_t)) {
    const auto size = read_at<uint32_t>(rest, 0, "the journal");
    if (rest.size() - sizeof size < size) break;
    JournalEntry entry;
    if (!entry.ParseFromArray(rest.data() + sizeof size, static_cast<int>(size)))
      io::throw_damaged("the journal", "an entry is malformed");
    apply(entry);
    rest.remove_prefix(sizeof size + size);
  }
  unread_.erase(0, unread_.size() - rest.size());
}

void Replay::apply(JournalEntry& entry) {
  branch::check_skeleton_path(entry.path());
  const io::Path path = directory_ / entry.path();
  if (entry.kind() == JournalEntry::MAKE_DIRECTORY) return disk_.make_directory(path);
  if (entry.kind() == JournalEntry::REMOVE) return remove(path);
  // The root may be from after the branch was removed.
  if (!disk_.is_directory(entry.kind() == JournalEntry::WAL ? path : path.parent_path())) return;
  if (entry.kind() == JournalEntry::PUT) return put(path, entry);

  OpenLog& open = logs_[path];
  settle_last(open, path, Lsn{entry.start()});
  open.last = {Lsn{entry.start()}, Lsn{entry.end()}, Lsn{entry.last_record()},
               std::move(*entry.mutable_data())};
}

void Replay::settle_last(OpenLog& open, const io::Path& path, Lsn head) {
  auto span = std::exchange(open.last, std::nullopt);
  if (!span || span->end > head) return;
  if (!open.log) open.log = std::make_unique<wal::Log>(disk_, path);
  const Lsn end = open.gathered ? open.gathered->end : open.log->head().end;
  if (span->start < end) return;
  if (span->start > end)
    io::throw_damaged(path.native(), fmt::format("the journal lacks the WAL at {}", end));
  if (open.gathered)
    span = {open.gathered->start, span->end, span->last_record,
            std::move(open.gathered->bytes) + span->bytes};
  open.gathered.reset();
  // Only at its end can a span leave out zeros.
  if (span->bytes.size() >= kGatheredBytes || span->bytes.size() < span->end - span->start) {
    open.log->append(*span);
  } else {
    open.gathered = std::move(span);
  }
}

void Replay::put(const io::Path& path, const JournalEntry& piece) {
  const remote::Role role = role_of(piece.path());
  if (role == remote::Role::kLog) {
    // A new file says where the log's head was. Only the first is needed for itself.
    const io::Path log = path.parent_path();
    settle_last(logs_[log], log, wal::Log::first_lsn_in(path.filename().native()).value_or(Lsn{}));
    if (!wal::Log::files_in(disk_, log).empty()) return;
  }
  if (role == remote::Role::kManifest && disk_.has(path)) return;

  if (piece.start() == 0) {
    drafts_.erase(path);
    drafts_[path] = disk_.create(draft_of(path));
  }
  // With none, this is the end of a file that the primary gave up on.
  const auto draft = drafts_.find(path);
  if (draft == drafts_.end()) return;
  io::File& file = *draft->second;
  const io::AlignedBuffer padded(piece.data().size(), disk_.alignment());
  std::fill(std::ranges::copy(piece.data(), padded.data()).out, padded.data() + padded.size(), 0);
  file.write(piece.start(), padded.view());
  if (!piece.is_last_piece()) return;
  file.resize(piece.end());
  file.sync();
  file.settle(piece.end());
  disk_.rename(draft_of(path), path);
  disk_.sync_directory(path.parent_path());
  drafts_.erase(draft);
}

void Replay::remove(const io::Path& path) {
  const auto is_doomed = [&](const auto& each) {
    return remote::is_within(each.first.native(), path.native());
  };
  std::erase_if(logs_, is_doomed);
  if (disk_.is_directory(path)) std::erase_if(drafts_, is_doomed);
  disk_.remove(path);
}

void Replay::finish() {
  for (auto& [path, open] : logs_) {
    settle_last(open, path, Lsn::max());
    if (open.gathered) open.log->append(*open.gathered);
  }
  logs_.clear();
  for (const auto& [path, file] : std::exchange(drafts_, {})) disk_.remove(draft_of(path));
}

}  // namespace varve::group
