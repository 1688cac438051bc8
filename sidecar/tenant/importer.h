#pragma once

#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// Builds a tenant from a cluster that was shut down cleanly. Leaves nothing unless it finishes.
class Importer {
 public:
  Importer(Registry& registry, std::string name, TenantRecord record);

  // The WAL comes first, and then the pages in order.
  void add_wal(Lsn lsn, std::string_view bytes);
  void add_pages(PageKey first, std::string_view pages);
  void add_skeleton_piece(const SkeletonPiece& piece) { skeleton_.add(piece); }
  // Returns the LSN at which the history begins.
  Lsn finish();

 private:
  // Removes the folder, if it has not become the tenant's.
  class Draft {
   public:
    Draft(io::Disk& disk, io::Path path);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    const io::Path& path() const { return path_; }
    const io::Path& branch_path() const { return branch_path_; }

   private:
    io::Disk& disk_;
    io::Path path_;
    io::Path branch_path_;
  };

  store::NewLayers& images();
  void log_checkpoint();
  void end_fork();

  Registry& registry_;
  io::Disk& disk_;
  std::string name_;
  TenantRecord record_;
  wal::ControlFile control_;
  Draft draft_;
  Skeletons skeletons_;
  Skeletons::Upload skeleton_;
  wal::Span wal_;
  std::optional<store::Store> store_;
  std::unique_ptr<store::NewLayers> images_;
  std::optional<ForkSize> fork_;
  std::string events_;
};

}  // namespace varve::tenant
