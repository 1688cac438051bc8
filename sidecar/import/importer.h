#pragma once

#include <optional>
#include <string>

#include "sidecar/branch/skeletons.h"
#include "sidecar/import/page_import.h"
#include "sidecar/import/wal_import.h"
#include "sidecar/tenant/staging.h"

namespace varve::importing {

// Builds a tenant from a copy of a cluster. Leaves nothing unless it finishes.
//
// A running server's files are copied at different moments, and may be torn. As in a base backup,
// the WAL from the copy's start to its end mends that. So the pages are filed under the start, and
// the history begins at the end.
class Importer {
 public:
  struct Start {
    wal::WalFormat format;
    Lsn redo;  // Of a checkpoint that ended before the copy began.
    WalImport::Origin origin;
  };
  struct End {
    TenantRecord tenant;  // Its control file is the skeleton's.
    Lsn lsn;              // The WAL must reach this, and the checkpoint's record.
    PrimaryRecord primary;
    std::optional<SourceRecord> source;
    uint32_t pg_minor = 0;  // Of the Postgres that wrote the WAL.
  };

  Importer(tenant::Registry& registry, std::string name, const Start& start);

  // One thread may add WAL while another adds the rest.
  WalImport& wal() { return wal_; }
  void add_pages(PageKey first, std::string_view pages) { pages_.add(first, pages); }
  void add_skeleton_piece(const SkeletonPiece& piece) { skeleton_.add(piece); }

  // Returns the LSN at which the history begins.
  Lsn finish(const End& end);
  bool is_adopted() const { return staging_.is_adopted(); }

 private:
  std::string name_;
  Lsn base_;
  tenant::Staging staging_;
  io::Disk& disk_;
  io::Path branch_path_;
  branch::Skeletons skeletons_;
  branch::Skeletons::Upload skeleton_;
  store::Store store_;
  PageImport pages_;
  WalImport wal_;
};

}  // namespace varve::importing
