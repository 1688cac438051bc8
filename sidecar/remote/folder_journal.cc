// Which of a folder's changes go to its journal: those that cannot be made again from the WAL.
#include "sidecar/io/read_batch.h"
#include "sidecar/remote/folder.h"

namespace varve::remote {
namespace {

constexpr uint64_t kJournalPieceBytes = 1 << 20;

JournalEntry entry_for(JournalEntry::Kind kind, const std::string& name) {
  JournalEntry entry;
  entry.set_kind(kind);
  entry.set_path(name);
  return entry;
}

Journal::Await add_and_await(Journal& journal, const JournalEntry& entry) {
  Journal::Await held = journal.add(entry);
  held();
  return held;
}

}  // namespace

Journal::Await Folder::journal_wal(const io::Path& log, const wal::Span& span) {
  if (!journal_) return nullptr;
  std::unique_lock lock(mutex_);
  JournalEntry entry = entry_for(JournalEntry::WAL, name_of(log).value_or(""));
  lock.unlock();
  entry.set_data(span.bytes);
  entry.set_start(span.start.value);
  entry.set_end(span.end.value);
  entry.set_last_record(span.last_record.value);
  return journal_->add(entry);
}

Journal::Await Folder::journal_rename(const io::Path& from, const io::Path& to) {
  if (!journal_) return nullptr;
  std::unique_lock lock(mutex_);
  const auto draft = files_.find(name_of(from).value_or(""));
  if (draft == files_.end()) return nullptr;
  JournalEntry entry = entry_for(JournalEntry::PUT, name_of(to).value_or(""));
  const Role role = draft->second->role;
  // Only a branch's first manifest names no layers, and a log file that is not growing is sealed.
  if (role == Role::kIndexed || (role == Role::kManifest && files_.contains(entry.path())) ||
      (role == Role::kLog && !draft->second->is_growing))
    return nullptr;
  const uint64_t size = draft->second->size;
  lock.unlock();

  const auto file = local_.open(from);
  Journal::Await first;
  while (!entry.is_last_piece()) {
    entry.set_start(entry.end());
    entry.set_end(std::min(size, entry.start() + kJournalPieceBytes));
    entry.set_data(io::read_bytes(local_, *file, entry.start(), entry.end() - entry.start()));
    entry.set_is_last_piece(entry.end() == size);
    Journal::Await held = add_and_await(*journal_, entry);
    if (!first) first = std::move(held);
  }
  return first;
}

Journal::Await Folder::journal_removal(const io::Path& path) {
  if (!journal_) return nullptr;
  std::unique_lock lock(mutex_);
  const std::string name = name_of(path).value_or("");
  const auto file = files_.find(name);
  const bool matters = file == files_.end() ? directories_.contains(name)
                                            : !is_draft(name) && file->second->role != Role::kLog &&
                                                  file->second->role != Role::kIndexed;
  lock.unlock();
  return matters ? add_and_await(*journal_, entry_for(JournalEntry::REMOVE, name)) : nullptr;
}

Journal::Await Folder::journal_directory(const io::Path& path) {
  if (!journal_) return nullptr;
  std::unique_lock lock(mutex_);
  const std::string name = name_of(path).value_or("");
  lock.unlock();
  if (name.empty()) return nullptr;
  return add_and_await(*journal_, entry_for(JournalEntry::MAKE_DIRECTORY, name));
}

}  // namespace varve::remote
