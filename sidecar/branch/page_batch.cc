#include "sidecar/branch/page_batch.h"

#include <algorithm>

#include "common/data_directory.h"
#include "sidecar/ingest/schema.h"

namespace varve::branch {
namespace {

// Puts the newest image into `page`, and returns the redo that remains. A block that no record
// mentions is zeros: hash indexes have gaps, and files grow ahead of their use.
redo::Job begin_page(const PageKey& key, std::span<const store::Version> versions, char* page) {
  redo::Job job{key, page};
  if (versions.empty()) {
    std::fill_n(page, kPageSize, 0);
  } else if (kind_of(versions[0].value) == ValueKind::kImage) {
    restore_image(versions[0].value, page);
    job.has_base = true;
    versions = versions.subspan(1);
  }
  job.records.reserve(versions.size());
  for (const store::Version& version : versions) {
    job.records.push_back({version.lsn, kind_of(version.value) == ValueKind::kRecordWithLoggedHints,
                           record_in(version.value)});
  }
  return job;
}

void check_within(const PageKey& key, uint32_t blocks, Lsn lsn) {
  if (key.block < blocks) return;
  throw Error(Code::kOutOfRange, "{} is past the end: it has {} blocks at {}", describe(key),
              blocks, lsn);
}

}  // namespace

Error RedoLimit::refusal() const {
  return Error(
             Code::kRefused,
             "the WAL after {0} is from PostgreSQL {1}.{2}, and the sidecar will not redo it with "
             "{1}.{3}, which could give wrong pages",
             lsn, major, writers_minor, workers_minor)
      .with_hint("Update PostgreSQL on the sidecar's host. The WAL is kept, and nothing is lost.");
}

PageBatch::PageBatch(store::Lookup lookup, const ingest::Relations& relations,
                     std::span<const PageKey> keys, Lsn lsn, PastEnd past_end, RedoLimit limit,
                     const ReadTimer& timer)
    : lookup_(std::move(lookup)),
      keys_(keys),
      lsn_(lsn),
      past_end_(past_end),
      limit_(limit),
      timer_(timer) {
  for (const PageKey& key : keys) {
    if (!relations.exists({key.file.relation, Fork::kMain}, lsn)) {
      throw Error(Code::kNotFound, "{} does not exist at {}", describe(key.file), lsn);
    }
    lookup_.begin_plan(relations.history(key, lsn));
  }
  for (const PageKey& key : keys.first(past_end == PastEnd::kError ? keys.size() : 0)) {
    if (!relations.exists(key.file, lsn)) check_within(key, 0, lsn);
    lookup_.begin_plan(std::array{ingest::size_stretch(key.file, lsn)});
  }
  timer_.end(ReadTimer::kPlan);
}

const std::vector<redo::Job>& PageBatch::begin_pages(std::span<char* const> pages,
                                                     io::Clock::duration queued) {
  timer_.end(ReadTimer::kDisk, queued);
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (past_end_ == PastEnd::kError) {
      check_within(keys_[i], ingest::size_in(lookup_.versions(keys_.size() + i)), lsn_);
    }
    if (pages[i] == nullptr) continue;
    const auto& versions = lookup_.versions(i);
    redo::Job job = begin_page(keys_[i], versions, pages[i]);
    if (job.records.empty()) continue;
    if (versions.back().lsn > limit_.lsn) throw limit_.refusal();
    jobs_.push_back(std::move(job));
  }
  return jobs_;
}

}  // namespace varve::branch
