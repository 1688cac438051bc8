#pragma once

#include <optional>

#include "sidecar/store/layer.h"

namespace varve::store {

// Writes a sorted stream of keys into as many layers as it takes. Unless they are published, they
// are removed again.
class NewLayers {
 public:
  NewLayers(io::Disk& disk, io::Path directory, LayerKind kind, LsnRange lsns, Codec codec)
      : disk_(disk), directory_(std::move(directory)), kind_(kind), lsns_(lsns), codec_(codec) {}
  NewLayers(const NewLayers&) = delete;
  NewLayers& operator=(const NewLayers&) = delete;
  ~NewLayers();

  void add(const Key& key, std::span<const Version> versions);
  // For image layers.
  void add_base(const Key& key, std::string_view value);
  // The keys that follow may begin again from any.
  void end_layer();
  Lsn last_lsn() const { return lsns_.last; }
  // Of the layer that is being written.
  uint64_t open_bytes() const { return writer_ ? writer_->size_bytes() : 0; }
  size_t count() const { return paths_.size(); }

  // Syncs the layers, and opens them.
  Layers finish();
  // A manifest may name them from now on.
  void keep() { paths_.clear(); }

 private:
  io::Disk& disk_;
  io::Path directory_;
  LayerKind kind_;
  LsnRange lsns_;
  Codec codec_;
  std::optional<LayerWriter> writer_;
  std::vector<io::Path> paths_;
};

}  // namespace varve::store
