// One branch's (key, LSN) store: an open layer in memory over layer files named by a manifest.
#pragma once

#include <functional>
#include <initializer_list>
#include <mutex>
#include <set>

#include "sidecar/store/lookup.h"
#include "sidecar/store/manifest.h"
#include "sidecar/store/new_layers.h"

namespace varve::store {

// Adds to `images` a base, as of their LSN, for each of these sorted keys that still means
// anything.
using ImageBuilder = std::function<void(std::span<const Key> keys, NewLayers& images)>;

struct StoreSize {
  uint64_t layers = 0;
  uint64_t layer_bytes = 0;
  uint64_t index_bytes = 0;
};

// One thread puts and freezes, another may flush, another may replace layers, and any may look up.
// A crash loses what was put since the last flush.
class Store {
 public:
  // All up to `fork` is the parent's.
  struct Parent {
    const Store* store = nullptr;
    Lsn fork;
  };

  // Makes an empty store, whose own history begins after `lsn`.
  static void create(io::Disk& disk, const io::Path& directory, Lsn lsn);

  Store(io::Disk& disk, io::Path directory, Codec codec, Parent parent);

  void put(const Key& key, const Version& version) { open_->put(key, version); }
  size_t open_bytes() const { return open_->memory_bytes(); }
  // Sets all that was put aside for flush(), which must have succeeded since the last time. `lsn`
  // is at or after it.
  void freeze(Lsn lsn);
  // Makes what is frozen durable. May be tried again if it fails.
  void flush(const ImageBuilder& image_builder);

  NewLayers new_layers(LayerKind kind, LsnRange lsns) const;
  // Atomically. Readers that have planned on the old layers can still read them.
  // GC says up to where that leaves states unreadable.
  void replace(const Layers& old, std::initializer_list<NewLayers*> added, Lsn collected = {});
  // These two are for the thread that replaces layers.
  // Takes the next step that the layer map wants, and returns false if there was none.
  bool revise_map();
  // Fingerprints of the gaps in which GC has found nothing to do.
  std::set<size_t>& clean_gaps() { return clean_gaps_; }

  Lookup lookup() const;
  // Loads the indexes that have been read much in slices, so that no read has to wait for that.
  void load_hot_indexes() const;
  // Newest first.
  Layers layers() const { return snapshot()->map->layers(); }
  io::Disk& disk() const { return disk_; }
  Lsn flushed_lsn() const;
  // Before this, only the ranges that GC was told to retain are sure to be readable.
  Lsn collected_lsn() const { return collected_lsn_; }
  // How many flushed layers wait for compaction.
  size_t backlog() const;
  StoreSize size() const;

 private:
  std::shared_ptr<const Snapshot> snapshot() const;
  void publish(const Layers& old, std::initializer_list<NewLayers*> added,
               std::optional<Lsn> flushed);
  void install(Lsn flushed, Snapshot next);

  io::Disk& disk_;
  io::Path directory_;
  Codec codec_;
  Parent parent_;
  std::shared_ptr<OpenLayer> open_ = std::make_shared<OpenLayer>();

  Lsn frozen_lsn_;
  std::atomic<Lsn> collected_lsn_;
  std::set<size_t> clean_gaps_;

  std::mutex publish_mutex_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_;
  Lsn flushed_lsn_;
  size_t backlog_ = 0;
};

}  // namespace varve::store
