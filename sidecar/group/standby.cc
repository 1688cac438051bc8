#include "sidecar/group/standby.h"

#include "sidecar/io/logging.h"
#include "sidecar/metadata/files.h"

namespace varve::group {
namespace {

constexpr Document<StandbyState> kStandbyFile{"state", {"VARVESBY", 1, "standby's state"}};
// An idle tenant's journal is left with no more than this.
constexpr uint64_t kIdleJournalBytes = 2 << 20;

}  // namespace

Standby::Standby(io::Disk& disk, io::Path directory)
    : disk_(disk), directory_(std::move(directory)) {
  if (!disk_.is_directory(directory_)) return;
  disk_.sync_directory(directory_.parent_path());
  disk_.sync_directory(directory_);
  if (disk_.has(directory_ / kStandbyFile.name)) state_ = kStandbyFile.read(disk_, directory_);
  last_number_ = state_.journal().number();
  load();
}

void Standby::load() {
  journal_.reset();
  const io::Path kept = journal_path(state_.journal().number());
  for (const std::string& name : disk_.list(directory_)) {
    if (name != kStandbyFile.name && name != kept.filename()) disk_.remove(directory_ / name);
  }
  try {
    if (state_.has_journal()) journal_.emplace(disk_, kept);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged) throw;
    log::error("{}, so this member needs a new copy", error.what());
  }
}

void Standby::store(const StandbyState& next) {
  if (state_.promised_term() == 0) disk_.make_directory_durably(directory_);
  kStandbyFile.write(disk_, directory_, next);
  state_ = next;
}

void Standby::promise(const std::string& enrolment, uint64_t term) {
  if (enrolment == state_.enrolment() && term <= state_.promised_term()) return;
  StandbyState next = state_;
  next.set_enrolment(enrolment);
  next.set_promised_term(term);
  store(next);
}

bool Standby::has_journal_of(const std::string& enrolment, uint64_t term) const {
  return journal_ && state_.journal().enrolment() == enrolment && state_.journal().term() == term;
}

void Standby::begin_journal(uint64_t term, uint64_t from, bool is_whole) {
  StandbyState next = state_;
  StandbyState::Journal& record = *next.mutable_journal();
  record.set_enrolment(state_.enrolment());
  record.set_term(term);
  record.set_number(++last_number_);
  record.set_is_whole(is_whole);
  wal::Log::create(disk_, journal_path(record.number()), {Lsn{from}});
  // If the write fails, a restart may find either journal, so nothing more goes into the old one.
  journal_.reset();
  store(next);
  load();
}

void Standby::drop_journal() {
  if (!state_.has_journal()) return;
  StandbyState next = state_;
  next.clear_journal();
  journal_.reset();
  store(next);
  load();
}

void Standby::append(uint64_t from, std::string_view bytes) {
  if (from + bytes.size() <= head()) return;
  const Lsn start{head()};
  bytes.remove_prefix(head() - from);
  journal_.value().append({start, start + bytes.size(), start, std::string(bytes)});
}

void Standby::note_published(uint64_t position) {
  if (position < start()) return;
  if (!state_.journal().is_whole()) {
    StandbyState next = state_;
    next.mutable_journal()->set_is_whole(true);
    store(next);
  }
  wal::Log& log = journal_.value();
  if (position >= head() && log.size_bytes() > kIdleJournalBytes) log.finish_file();
  log.remove_unless([&](Lsn, Lsn end) { return end.value > position; });
}

void Standby::read(uint64_t from, const std::function<void(std::string_view)>& sink) const {
  journal().read(Lsn{from}, Lsn{head()}, [&](const wal::Span& span) {
    sink(span.bytes);
    return true;
  });
}

}  // namespace varve::group
