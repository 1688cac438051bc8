#pragma once

#include "sidecar/redo/pool.h"
#include "sidecar/store/collection.h"
#include "sidecar/tenant/page_batch.h"

namespace varve::tenant {

// GetPage@LSN. Every LSN given to it must have been ingested.
class PageReader {
 public:
  PageReader(const store::Store& store, const ingest::Relations& relations, redo::Pool& redo)
      : store_(store), relations_(relations), redo_(redo) {}

  // Fills one buffer of kPageSize for each key.
  void read(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
            std::span<char* const> pages) const;
  PageBatch plan(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end) const {
    return {store_.lookup(), relations_, keys, lsn, past_end};
  }
  std::vector<ForkSize> sizes(Lsn lsn) const;
  uint32_t size(const ForkId& file, Lsn lsn) const;

  // The store's Imager, and one that leaves out what it cannot make.
  void write_images(std::span<const store::Key> keys, store::NewLayers& images) const;
  void try_images(std::span<const store::Key> keys, store::NewLayers& images) const;
  store::GapEnd describe_gap(store::LsnRange gap) const;

 private:
  using Images = std::vector<std::pair<store::Key, std::string>>;

  Images make_images(std::span<const store::Key> keys, Lsn lsn) const;
  size_t batch_size(std::span<const store::Key> keys, Lsn lsn) const;

  const store::Store& store_;
  const ingest::Relations& relations_;
  redo::Pool& redo_;
};

}  // namespace varve::tenant
