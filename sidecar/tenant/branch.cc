#include "sidecar/tenant/branch.h"

namespace varve::tenant {

Branch::Branch(const BranchContext& context, const io::Path& directory, std::string name, Lsn start)
    : name_(std::move(name)),
      start_(start),
      log_(context.disk, directory / kWalFolder),
      store_(context.disk, directory),
      router_(store_, relations_, context.cluster.data_checksums),
      reader_(store_, relations_, context.redo),
      ingester_(log_, store_, router_,
                {name_, context.cluster.wal, context.open_layer_bytes,
                 std::bind_front(&PageReader::write_images, &reader_)}),
      primary_(context.disk, directory, name_, context.cluster.wal, log_, ingester_),
      skeletons_(context.disk, directory / kSkeletonsFolder) {}

Lsn Branch::await(Lsn lsn, bool or_later, const ingest::Cancelled& cancelled) {
  const Lsn head = log_.head().end;
  if (lsn == Lsn{}) lsn = head;
  if (lsn > head || (lsn < start_ && !or_later)) {
    throw Error(Code::kOutOfRange, "LSN {} is {} the history of {}, which runs from {} to {}", lsn,
                lsn > head ? "after" : "before", name_, start_, head);
  }
  ingester_.wait_for(lsn, cancelled);
  return or_later ? ingester_.ingested() : lsn;
}

}  // namespace varve::tenant
