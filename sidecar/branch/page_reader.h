#pragma once

#include "sidecar/branch/page_batch.h"
#include "sidecar/redo/pool.h"
#include "sidecar/store/store.h"

namespace varve::branch {

// GetPage@LSN. Every LSN given to it must have been ingested.
class PageReader {
 public:
  PageReader(const store::Store& store, const ingest::Relations& relations, redo::Pool& redo,
             std::function<RedoLimit()> limit)
      : store_(store), relations_(relations), redo_(redo), limit_(std::move(limit)) {}

  // Fills one buffer of kPageSize for each key. The result says what that cost.
  PageBatch read(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
                 std::span<char* const> pages, const ReadTimer& timer = {}) const;
  PageBatch plan(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
                 const ReadTimer& timer = {}) const {
    return {store_.lookup(), relations_, keys, lsn, past_end, limit_(), timer};
  }
  // The rest of read(), after plan().
  void complete(PageBatch& batch, std::span<char* const> pages) const;

  std::vector<ForkSize> sizes(Lsn lsn) const;
  uint32_t size(const ForkId& file, Lsn lsn) const;

 private:
  const store::Store& store_;
  const ingest::Relations& relations_;
  redo::Pool& redo_;
  std::function<RedoLimit()> limit_;
};

}  // namespace varve::branch
