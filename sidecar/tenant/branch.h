#pragma once

#include "sidecar/tenant/page_reader.h"
#include "sidecar/tenant/primary.h"
#include "sidecar/tenant/skeletons.h"
#include "sidecar/wal/control_file.h"

namespace varve::tenant {

// What all of a tenant's branches share.
struct BranchContext {
  io::Disk& disk;
  redo::Pool& redo;
  wal::ControlFile cluster;
  uint64_t open_layer_bytes;
};

// One line of a tenant's history. It only wires its parts together; each owns its state.
class Branch {
 public:
  Branch(const BranchContext& context, const io::Path& directory, std::string name, Lsn start);

  // Waits until `lsn` (0: the head) can be read, and returns the LSN to read at.
  Lsn await(Lsn lsn, bool or_later, const ingest::Cancelled& cancelled);

  Lsn start() const { return start_; }
  const wal::Log& log() const { return log_; }
  const store::Store& store() const { return store_; }
  const PageReader& reader() const { return reader_; }
  const ingest::Ingester& ingester() const { return ingester_; }
  uint64_t logical_bytes() const { return router_.total_blocks() * kPageSize; }
  Primary& primary() { return primary_; }
  Skeletons& skeletons() { return skeletons_; }

 private:
  std::string name_;
  Lsn start_;
  wal::Log log_;
  store::Store store_;
  ingest::Relations relations_;
  ingest::Router router_;
  PageReader reader_;
  ingest::Ingester ingester_;
  Primary primary_;
  Skeletons skeletons_;
};

}  // namespace varve::tenant
