#include "sidecar/store/layer.h"

#include "sidecar/io/checksum.h"

namespace varve::store {
namespace {

constexpr io::Format kFormat{"VARVELYR", 1, "layer"};
// Below this, a flush would spend more time on compressing than it saves on writing.
constexpr size_t kFlushCompressesBytes = 2 << 10;

// Covers the key and the layer's LSNs too, so that the right bytes in the wrong place fail.
uint32_t extent_crc(const Key& key, LsnRange lsns, std::string_view versions) {
  const std::array<uint64_t, 5> place{key.object.high, key.object.low, key.block, lsns.first.value,
                                      lsns.last.value};
  return io::crc32c(versions, io::crc32c(bytes_of(place)));
}

}  // namespace

Layer::Layer(io::Disk& disk, const io::Path& path) {
  io::Container container = io::open_container(disk, path, kFormat);
  file_ = std::move(container.file);
  size_bytes_ = file_->size();
  ByteReader reader(container.trailer, file_->name());
  bounds_.kind = reader.read<LayerKind>();
  bounds_.lsns = reader.read<LsnRange>();
  index_ = LayerIndex::decode(reader);
  bounds_.first_key = index_.first_key();
  bounds_.last_key = index_.last_key();
}

std::vector<Version> Layer::decode(const Key& key, std::string_view extent,
                                   std::string& scratch) const {
  ByteReader reader(extent, file_->name());
  if (const auto crc = reader.read<uint32_t>();
      crc != extent_crc(key, bounds_.lsns, reader.rest())) {
    io::throw_damaged(*file_, fmt::format("the values at byte {} fail their checksum",
                                          index_.find(key).value_or(Extent{}).offset));
  }
  reader = {io::decompress(reader.rest(), scratch, file_->name()), file_->name()};
  std::vector<Version> versions;
  for (Lsn lsn = bounds_.lsns.first; !reader.done();) {
    lsn = lsn + reader.read_varint();
    const uint64_t size_and_base = reader.read_varint();
    versions.push_back({lsn, size_and_base % 2 == 1, reader.take(size_and_base / 2)});
  }
  return versions;
}

LayerWriter::LayerWriter(io::Disk& disk, const io::Path& path, LayerKind kind, LsnRange lsns,
                         io::Codec codec)
    : container_(disk, path, kFormat), kind_(kind), lsns_(lsns), codec_(codec) {}

void LayerWriter::add(const Key& key, std::span<const Version> versions) {
  extent_.clear();
  bool has_base = false;
  Lsn previous = lsns_.first;
  for (const Version& version : versions) {
    ensure(previous <= version.lsn && version.lsn <= lsns_.last, "versions lie in their layer");
    append_varint(extent_, version.lsn - previous);
    append_varint(extent_, version.value.size() * 2 + (version.base ? 1 : 0));
    extent_.append(version.value);
    has_base |= version.base;
    previous = version.lsn;
  }
  packed_.clear();
  const bool is_worth_it = kind_ != LayerKind::kFlushed || extent_.size() >= kFlushCompressesBytes;
  io::compress(is_worth_it ? codec_ : io::Codec::kNone, extent_, packed_);
  const uint32_t crc = extent_crc(key, lsns_, packed_);
  index_.add(key, {static_cast<uint32_t>(container_.offset()),
                   static_cast<uint32_t>(sizeof crc + packed_.size()), has_base});
  container_.append(bytes_of(crc));
  container_.append(packed_);
}

void LayerWriter::finish() {
  ensure(!index_.empty(), "a layer has a key");
  std::string trailer;
  append(trailer, kind_);
  append(trailer, lsns_);
  index_.encode(trailer);
  container_.finish(trailer);
}

}  // namespace varve::store
