#pragma once

#include "sidecar/wal/framing.h"

namespace varve::wal {

// The end of the last whole record, and its start, which is 0 if it is not known.
struct Head {
  Lsn end;
  Lsn last_record;
};

// Turns the pages that Postgres writes into spans of whole records.
//
// The last page of a write may be unfinished: it can end in a record that another backend is still
// copying in, and it comes again. What lies after the last whole record stays here, in memory.
class Assembler {
 public:
  Assembler(WalFormat format, Head head) : format_(format), base_(head.end), head_(head) {}

  // Returns false, and ignores the pages, if some before them are missing. Throws on bad WAL.
  bool add(Lsn lsn, std::string_view pages);

  // For WAL that is final, and comes in order in pieces of any size. Throws on a gap too.
  void add_final(Lsn lsn, std::string_view bytes);

  Head head() const { return head_; }
  uint64_t whole_bytes() const { return head_.end - base_; }
  // The whole records since the last call.
  Span take();

 private:
  // Throws if a page before `unfinished` has a flaw.
  void extend(Lsn lsn, std::string_view bytes, Lsn unfinished);

  WalFormat format_;
  Lsn base_;
  std::string bytes_;
  Head head_;
  Lsn data_end_;
};

}  // namespace varve::wal
