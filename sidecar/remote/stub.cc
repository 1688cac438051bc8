#include "sidecar/remote/stub.h"

#include <algorithm>

#include "common/checksum.h"
#include "sidecar/io/container.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {
namespace {

constexpr io::Format kStubFormat{"VARVESTB", 1, "stub"};
// Reads are widened to the device's alignment, and this is the most that is usual.
constexpr uint64_t kEdgeUnitBytes = 4096;

uint64_t index_bytes(const FileRecord& record) { return record.size() - record.index_offset(); }

}  // namespace

void choose_edges(FileRecord& record, uint64_t index_offset) {
  if (index_offset < record.size()) index_offset -= index_offset % kEdgeUnitBytes;
  record.set_index_offset(std::max(index_offset, kEdgeUnitBytes));
}

uint64_t edge_bytes(const FileRecord& record) { return kEdgeUnitBytes + index_bytes(record); }

bool is_within_edges(const FileRecord& record, uint64_t offset, uint64_t size) {
  return offset + size <= kEdgeUnitBytes || offset >= record.index_offset();
}

std::string read_edges(io::Disk& disk, const io::File& file, const FileRecord& record) {
  return io::read_bytes(disk, file, 0, kEdgeUnitBytes) +
         io::read_bytes(disk, file, record.index_offset(), index_bytes(record));
}

std::string fetch_edges(Tier& tier, const FileRecord& record, bool may_be_empty) {
  std::string edges(edge_bytes(record), '\0');
  std::vector<PartRead> reads;
  plan_reads(record, 0, std::span(edges).first(kEdgeUnitBytes), reads);
  plan_reads(record, record.index_offset(), std::span(edges).subspan(kEdgeUnitBytes), reads);
  try {
    read_parts(tier.bucket, reads);
    tier.traffic.downloaded_bytes += edges.size();
    if (crc32c(edges) == record.edges_crc()) return edges;
    io::throw_damaged(tier.bucket.name_of(reads[0].part->key()), "it fails its checksum");
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged || !may_be_empty) throw;
    log::error("{}", error.what());
    return "";
  }
}

uint64_t write_stub(io::Disk& disk, const io::Path& path, const FileRecord& record,
                    std::string_view edges) {
  StubRecord stub;
  *stub.mutable_file() = record;
  stub.mutable_file()->clear_path();
  stub.set_has_edges(!edges.empty());
  io::ContainerWriter writer(disk, path, kStubFormat);
  writer.append(edges);
  writer.finish(stub.SerializeAsString());
  return writer.offset();
}

Stub::Stub(io::Disk& disk, const io::Path& path) : disk_(disk) {
  io::Container container = io::open_container(disk, path, kStubFormat);
  file_ = std::move(container.file);
  if (!record_.ParseFromString(container.trailer)) io::throw_damaged(*file_, "it is malformed");
}

bool Stub::read(uint64_t offset, std::span<char> into) const {
  if (!record_.has_edges()) return false;
  const std::string edges =
      io::read_bytes(disk_, *file_, sizeof(io::Preamble), edge_bytes(record()));
  if (crc32c(edges) != record().edges_crc()) io::throw_damaged(*file_, "it fails its checksum");
  if (offset >= record().index_offset()) offset = kEdgeUnitBytes + offset - record().index_offset();
  edges.copy(into.data(), into.size(), offset);
  return true;
}

bool has_stubs(io::Disk& disk, const io::Path& directory) {
  return std::ranges::any_of(disk.list(directory), [&](const std::string& name) {
    return name.ends_with(kStubSuffix) ||
           (disk.is_directory(directory / name) && has_stubs(disk, directory / name));
  });
}

}  // namespace varve::remote
