#include "sidecar/wal/assembler.h"

#include <algorithm>

#include "common/error.h"
#include "common/page.h"

namespace varve::wal {

bool Assembler::add(Lsn lsn, std::string_view pages) {
  if (lsn.offset_in(kWalPageSize) != 0 || pages.size() % kWalPageSize != 0) {
    throw Error(Code::kInvalid, "the WAL sent for {} is not whole pages", lsn);
  }
  if (lsn > std::max(base_ + bytes_.size(), head_.end)) return false;
  extend(lsn, pages, lsn + pages.size() - kWalPageSize);
  return true;
}

void Assembler::add_final(Lsn lsn, std::string_view bytes) {
  if (const Lsn due = std::max(base_ + bytes_.size(), head_.end); lsn > due) {
    throw Error(Code::kInvalid, "WAL came for {}, where {} was due", lsn, due);
  }
  extend(lsn, bytes, Lsn::max());
}

void Assembler::extend(Lsn lsn, std::string_view bytes, Lsn unfinished) {
  if (bytes.empty() || lsn + bytes.size() <= head_.end) return;
  const Lsn from = std::max(lsn, head_.end);
  bytes_.resize(from - base_);
  bytes_.append(bytes.substr(from - lsn));

  RecordCursor cursor(format_, base_, bytes_, head_.end);
  if (head_.last_record != Lsn{}) cursor.follow(head_.last_record);
  while (const auto record = cursor.next()) {
    head_ = {record->end, record->start};
    data_end_ = cursor.data_end();
  }
  if (const auto& flaw = cursor.flaw(); flaw && flaw->page < unfinished) {
    bytes_.resize(head_.end - base_);
    throw Error(Code::kInvalid, "the WAL after {} is not valid: {}", head_.end, flaw->what);
  }
}

Span Assembler::take() {
  Span span{base_, head_.end, head_.last_record};
  if (whole_bytes() == 0) return span;
  std::string tail = bytes_.substr(std::min<uint64_t>(whole_bytes(), bytes_.size()));
  span.bytes = std::exchange(bytes_, std::move(tail));
  span.bytes.resize(data_end_ - base_);
  base_ = head_.end;
  return span;
}

}  // namespace varve::wal
