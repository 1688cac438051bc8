// One branch's (key, LSN) store: an open layer in memory over layer files named by a manifest.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "sidecar/store/lookup.h"

namespace varve::store {

// Writes a sorted stream of bases at one LSN into as many image layers as it takes.
class ImageWriter {
 public:
  ImageWriter(io::Disk& disk, io::Path store_directory, Lsn lsn)
      : disk_(disk), directory_(std::move(store_directory)), lsn_(lsn) {}

  void add(const Key& key, std::string_view value);
  // Syncs the layers, and returns their names.
  std::vector<std::string> finish();

 private:
  io::Disk& disk_;
  io::Path directory_;
  Lsn lsn_;
  std::optional<LayerWriter> layer_;
  std::vector<std::string> names_;
};

struct StoreSize {
  uint64_t layers = 0;
  uint64_t layer_bytes = 0;
  uint64_t index_bytes = 0;
};

// One thread puts and flushes; any may look up. A crash loses what was put since the last flush.
class Store {
 public:
  // Gives, for keys whose chains have grown long, a base as of the flush.
  using Imager = std::function<void(std::span<const Key> sorted_keys, ImageWriter& images)>;

  // A new store is prepare(), any number of ImageWriters at `lsn`, then create().
  static void prepare(io::Disk& disk, const io::Path& directory);
  static void create(io::Disk& disk, const io::Path& directory, Lsn lsn,
                     const std::vector<std::string>& layers);

  Store(io::Disk& disk, io::Path directory);

  void put(const Key& key, const Version& version) { open_->put(key, version); }
  size_t open_bytes() const { return open_->memory_bytes(); }
  // Makes all that was put durable. `lsn` is at or after it. May be tried again if it fails.
  void flush(Lsn lsn, const Imager& imager);

  Lookup lookup() const { return {disk_, snapshot()}; }
  Lsn flushed_lsn() const;
  StoreSize size() const;

 private:
  std::shared_ptr<const Snapshot> snapshot() const;
  std::vector<std::string> write_layers(Lsn lsn, const Imager& imager);
  std::vector<std::shared_ptr<const Layer>> open_layers(const std::vector<std::string>& names);
  void install(Lsn flushed_lsn, std::vector<std::shared_ptr<const Layer>> layers);
  void remove_all_but(const std::vector<std::string>& names);

  io::Disk& disk_;
  io::Path directory_;
  std::shared_ptr<OpenLayer> open_;
  std::vector<std::string> layer_names_;
  // The manifest on disk may name these, after a flush that failed while publishing.
  std::vector<std::string> in_doubt_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_;
  Lsn flushed_lsn_;
};

}  // namespace varve::store
