#pragma once

#include "sidecar/group/group.pb.h"
#include "sidecar/wal/log.h"

namespace varve::group {

// What a member keeps of a tenant that it does not serve: the highest term that it has heard of,
// and the part of a journal that the bucket may lack. Every change is durable on return. For one
// thread at a time.
class Standby {
 public:
  Standby(io::Disk& disk, io::Path directory);

  const StandbyState& state() const { return state_; }
  void promise(const std::string& enrolment, uint64_t term);

  bool has_journal() const { return journal_.has_value(); }
  bool has_journal_of(const std::string& enrolment, uint64_t term) const;
  // Takes the place of any other, atomically.
  void begin_journal(uint64_t term, uint64_t from, bool is_whole);
  void drop_journal();

  // These need a journal.
  uint64_t start() const { return journal().start().value; }
  uint64_t head() const { return journal().head().end.value; }
  // `from` is not beyond the head.
  void append(uint64_t from, std::string_view bytes);
  // The bucket has all before this.
  void note_published(uint64_t position);
  void read(uint64_t from, const std::function<void(std::string_view)>& sink) const;

 private:
  const wal::Log& journal() const { return journal_.value(); }
  io::Path journal_path(uint64_t number) const { return directory_ / std::to_string(number); }
  void store(const StandbyState& next);
  void load();

  io::Disk& disk_;
  io::Path directory_;
  StandbyState state_;
  std::optional<wal::Log> journal_;
  uint64_t last_number_ = 0;
};

}  // namespace varve::group
