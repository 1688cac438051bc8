#pragma once

#include "sidecar/ingest/relations.h"
#include "sidecar/redo/pool.h"
#include "sidecar/store/store.h"

namespace varve::tenant {

// What to make of a block beyond the size that WAL gives its relation.
enum class PastEnd { kError, kZeros };

// GetPage@LSN. Every LSN given to it must have been ingested.
class PageReader {
 public:
  PageReader(const store::Store& store, const ingest::Relations& relations, redo::Pool& redo)
      : store_(store), relations_(relations), redo_(redo) {}

  // Fills one buffer of kPageSize for each key.
  void read(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
            std::span<char* const> pages) const;
  std::vector<ForkSize> sizes(Lsn lsn) const;

  // Adds a base at `lsn` for each key that can have one.
  void write_images(Lsn lsn, std::span<const store::Key> sorted_keys,
                    store::ImageWriter& images) const;

 private:
  std::optional<std::string> image_of(const store::Key& key, Lsn lsn) const;

  const store::Store& store_;
  const ingest::Relations& relations_;
  redo::Pool& redo_;
};

}  // namespace varve::tenant
