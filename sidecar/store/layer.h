// A layer is an immutable file that covers a range of keys over a range of LSNs.
// See docs/formats/layer.md.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sidecar/io/compression.h"
#include "sidecar/io/container.h"
#include "sidecar/store/layer_index.h"

namespace varve::store {

enum class LayerKind : uint64_t {
  kFlushed = 0,  // A delta layer that compaction has yet to merge.
  kDelta = 1,    // Every version of its keys in its LSN range.
  kImage = 2,    // One base for each of its keys, at one LSN. It may leave keys out.
};

// What a layer covers. Both ranges include their ends.
struct LayerBounds {
  LayerKind kind = LayerKind::kDelta;
  Key first_key;
  Key last_key;
  LsnRange lsns;
};

class Layer {
 public:
  // Loads the whole index, and no values.
  Layer(io::Disk& disk, const io::Path& path);

  const LayerBounds& bounds() const { return bounds_; }
  const LayerIndex& index() const { return index_; }
  const io::File& file() const { return *file_; }
  std::string name() const { return io::Path(file_->name()).filename(); }
  uint64_t size_bytes() const { return size_bytes_; }

  // Checks the bytes of a key's extent, and returns its versions, oldest first. They point into
  // `extent` or `scratch`.
  std::vector<Version> decode(const Key& key, std::string_view extent, std::string& scratch) const;

 private:
  std::unique_ptr<io::File> file_;
  uint64_t size_bytes_;
  LayerBounds bounds_;
  LayerIndex index_;
};

class LayerWriter {
 public:
  LayerWriter(io::Disk& disk, const io::Path& path, LayerKind kind, LsnRange lsns, io::Codec codec);

  // Keys come in order, and versions oldest first.
  void add(const Key& key, std::span<const Version> versions);
  uint64_t size_bytes() const { return container_.offset(); }
  // Syncs the file. It must have a key.
  void finish();

 private:
  io::ContainerWriter container_;
  LayerKind kind_;
  LsnRange lsns_;
  io::Codec codec_;
  LayerIndex index_;
  std::string extent_;
  std::string packed_;
};

using Layers = std::vector<std::shared_ptr<const Layer>>;

}  // namespace varve::store
