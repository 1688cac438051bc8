// What ingest files in the store, and under which keys. See docs/internals/formats/values.md.
#pragma once

#include <optional>
#include <string>

#include "common/page.h"
#include "common/page_value.h"
#include "sidecar/store/key.h"
#include "sidecar/wal/control_file.h"
#include "sidecar/wal/record.h"

namespace varve::ingest {

store::Key page_key(const PageKey& page);
// Its values are a count of blocks.
store::Key size_key(const ForkId& file);
// Its values are arrays of RelationEvent.
inline constexpr store::Key kEventsKey{{UINT64_MAX, 0}, 0};
// Its values are a RouterState.
inline constexpr store::Key kStateKey{{UINT64_MAX, 0}, 1};
// Its values are lists of WAL index entries.
inline constexpr store::Key kWalIndexKey{{UINT64_MAX, 0}, 2};

// What ingest remembers from one record to the next.
struct RouterState {
  wal::Parameters parameters;  // The newest, with the highest limits that there have been.
  uint32_t newest_xid = 0;
  uint32_t unused = 0;
  int64_t newest_commit_us = 0;
};

// Empty for the keys that are not pages.
std::optional<PageKey> page_of(const store::Key& key);
// The fork of a page's key or a size's.
std::optional<ForkId> fork_of(const store::Key& key);

// Replaces `value`. The image must not be compressed. It gets the record's LSN, as in redo.
void encode_image(const wal::BlockImage& image, Lsn lsn, std::string& value);

}  // namespace varve::ingest
