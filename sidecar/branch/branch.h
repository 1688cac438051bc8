#pragma once

#include "sidecar/branch/burst.h"
#include "sidecar/branch/image_builder.h"
#include "sidecar/branch/redo_counts.h"
#include "sidecar/branch/replicas.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/branch/wal_acceptor.h"
#include "sidecar/remote/mirror.h"
#include "sidecar/wal/control_file.h"

namespace varve::branch {

// What all of a tenant's branches share.
struct BranchContext {
  io::Disk& disk;
  redo::Pool& redo;
  std::string tenant;
  wal::ControlFile cluster;
  uint64_t open_layer_bytes;
  Codec codec;
  const Gate& gate;
  Quota& quota;
  remote::Mirror* mirror;  // Null without a bucket.

  uint64_t take_overs() const { return mirror != nullptr ? mirror->take_overs() : 0; }
};

// The earliest that can be read.
struct Horizon {
  Lsn lsn;
  Time time;
  uint32_t xid = 0;  // Transactions up to this one may have begun earlier; 0 if none did.
};

// Where a branch's WAL becomes too new for the redo workers' Postgres.
RedoLimit redo_limit_of(const BranchRecord& record, uint32_t pg_major, const redo::Pool& redo);

// One line of a tenant's history. It wires its parts together, and reaches into its base for all
// that lies before its start.
class Branch {
 public:
  // Makes the folder of a branch that goes on from `fork`.
  static void create(io::Disk& disk, const io::Path& directory, wal::Head fork,
                     const PrimaryRecord& primary);

  // The base must have ingested as far as the branch's start.
  Branch(const BranchContext& context, const io::Path& directory, const BranchRecord& record,
         std::shared_ptr<Branch> base);

  // The catalog has changed.
  void update(const BranchRecord& record);
  std::string name() const;
  Horizon horizon() const;
  // The ids of the guests' tokens that have written its history, the last writer's last.
  std::vector<std::string> guests() const;
  // Of the Postgres versions that have. 0 if none is known.
  uint32_t newest_minor() const;
  RedoLimit redo_limit() const;
  Error outside_window(std::string_view point, bool is_early) const;

  // Waits until `lsn` (0: the head) can be read, and calls `body` with the LSN to read at. Returns
  // that, once sure that GC took nothing from under the read.
  Lsn read_at(Lsn lsn, bool or_later, const Cancelled& cancelled,
              const std::function<void(Lsn)>& body);

  // The same without a wait. Empty if it would take one.
  std::optional<PageBatch> plan_now(std::span<const PageKey> keys, Lsn lsn, bool or_later) const;
  wal::Parameters parameters_at(Lsn lsn, const Cancelled& cancelled);

  // Forgets the relation events and WAL index entries that only lost history needed.
  void prune(std::span<const store::LsnRange> retained);
  // Leaves no WAL for its next opening to go through, and no file that is still growing.
  void settle(const Cancelled& cancelled);

  // These reach into the ancestors. A visitor returns false to stop.
  bool read_wal(Lsn from, Lsn to, const std::function<bool(const wal::Span&)>& visitor) const;
  Lsn wal_start() const;
  // With a bucket: where the WAL begins that it may lack. The writer keeps its own copy of that.
  std::optional<Lsn> unuploaded_from() const;
  // Whether it has a bucket that is not known to have it at all.
  bool awaits_first_upload() const;
  // A record's end at or before `lsn`, and not long before.
  Lsn boundary_before(Lsn lsn) const;
  struct FoundSkeleton {
    const Branch* owner;
    SkeletonIndex index;
    bool inherited;  // It was made by a server that ran under another name.
  };
  // Of those that had ended by then.
  FoundSkeleton newest_skeleton(Lsn lsn = Lsn::max()) const;

  const std::string& id() const { return id_; }
  Lsn start() const { return start_; }
  Lsn head() const { return log_.head().end; }
  const wal::ControlFile& cluster() const { return cluster_; }

  wal::Log& log() { return log_; }
  store::Store& store() { return store_; }
  // What its own files take.
  uint64_t size_bytes() const {
    return store_.size().layer_bytes + log_.size_bytes() + skeletons_.size_bytes();
  }
  const ingest::Relations& relations() const { return relations_; }
  const ingest::WalIndex& wal_index() const { return wal_index_; }
  const ingest::Router& router() const { return router_; }
  const PageReader& reader() const { return reader_; }
  const ImageBuilder& image_builder() const { return image_builder_; }
  ingest::Ingester& ingester() { return ingester_; }
  WalAcceptor& acceptor() { return acceptor_; }
  Burst& burst() { return burst_; }
  RedoCounts& redo_counts() { return redo_counts_; }
  Replicas& replicas() { return replicas_; }
  Skeletons& skeletons() { return skeletons_; }
  const Skeletons& skeletons() const { return skeletons_; }

 private:
  Lsn checked_head(const io::Path& directory) const;

  std::string id_;
  std::string tenant_;
  wal::ControlFile cluster_;
  Lsn start_;
  std::shared_ptr<Branch> base_;
  const remote::Mirror* mirror_;
  const redo::Pool& redo_;
  mutable std::mutex mutex_;
  BranchRecord record_;

  wal::Log log_;
  Lsn first_head_;
  store::Store store_;
  ingest::Relations relations_;
  ingest::WalIndex wal_index_;
  ingest::Router router_;
  PageReader reader_;
  ImageBuilder image_builder_;
  ingest::Ingester ingester_;
  WalAcceptor acceptor_;
  Skeletons skeletons_;
  Replicas replicas_;
  RedoCounts redo_counts_{start_};
  Burst burst_{first_head_, Burst::Clock::now()};
};

}  // namespace varve::branch
