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
  const Lsn end = lsn + pages.size();
  if (pages.empty() || end <= head_.end) return true;

  const Lsn from = std::max(lsn, head_.end);
  bytes_.resize(from - base_);
  bytes_.append(pages.substr(from - lsn));

  RecordCursor cursor(format_, base_, bytes_, head_.end);
  cursor.follow(head_.last_record);
  while (const auto record = cursor.next()) {
    head_ = {record->end, record->start};
    data_end_ = cursor.data_end();
  }
  if (const auto& flaw = cursor.flaw(); flaw && flaw->page + kWalPageSize < end) {
    bytes_.resize(head_.end - base_);
    throw Error(Code::kInvalid, "the WAL after {} is not valid: {}", head_.end, flaw->what);
  }
  return true;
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
