#include "sidecar/redo/job.h"

#include "common/bytes.h"
#include "common/redo_protocol.h"
#include "sidecar/io/background.h"

namespace varve::redo {
namespace {

// Small enough to stay in the processor's cache through all its copies.
constexpr size_t kRequestBytes = 256 << 10;
// A worker keeps its core until it has answered.
constexpr size_t kGivingWayBytes = 48 << 10;

}  // namespace

void Request::add(const Job& job) {
  append(bytes_, redo_protocol::Job{job.key.file.relation.number, job.key.file.fork, job.key.block,
                                    job.has_base ? 1U : 0U, job.records.size()});
  if (job.has_base) bytes_.append(job.page, kPageSize);
  for (const Record& record : job.records) {
    append(bytes_,
           redo_protocol::Record{record.end.value, static_cast<uint32_t>(record.bytes.size()),
                                 record.hints_logged ? 1U : 0U});
    bytes_.append(record.bytes);
    bytes_.resize(round_up(bytes_.size(), redo_protocol::kRecordAlignment));
  }
  const redo_protocol::Request header{bytes_.size() - sizeof header};
  bytes_of(header).copy(bytes_.data(), sizeof header);
  pages_.push_back(job.page);
}

void Request::clear() {
  bytes_.assign(sizeof(redo_protocol::Request), '\0');
  if (bytes_.capacity() > 4 * kRequestBytes) bytes_.shrink_to_fit();
  pages_.clear();
}

bool Request::is_full() const {
  return std::max(bytes_.size(), pages_.size() * kPageSize) >=
         (io::Background::gives_way() ? kGivingWayBytes : kRequestBytes);
}

}  // namespace varve::redo
