// A layer is an immutable file that covers a range of keys over a range of LSNs.
// See docs/internals/formats/layer.md.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/extent.h"
#include "sidecar/io/container.h"
#include "sidecar/store/sparse_index.h"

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

ExtentName extent_name(const Key& key, LsnRange layer);

// Orders layers from the oldest to the newest, and tells any two apart.
struct Rank {
  Lsn last;
  LayerKind kind = LayerKind::kDelta;
  uint64_t serial = 0;
  auto operator<=>(const Rank&) const = default;
};

class Layer {
 public:
  // What the IndexBudget may drop, and holding it keeps.
  struct Contents {
    std::shared_ptr<io::File> file;
    LayerIndex index;
  };

  // Loads the whole index, and no values.
  Layer(io::Disk& disk, io::Path path);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  ~Layer();

  const LayerBounds& bounds() const { return bounds_; }
  Rank rank() const { return {bounds_.lsns.last, bounds_.kind, serial_}; }
  const io::Path& path() const { return path_; }
  std::string name() const { return path_.filename(); }
  uint64_t size_bytes() const { return size_bytes_; }
  uint64_t keys() const { return keys_; }
  uint64_t index_bytes() const { return index_bytes_; }

  // Null if they have been dropped.
  std::shared_ptr<const Contents> loaded() const;
  // Loads them again if need be. An event loop cannot wait for that, and gets an error.
  std::shared_ptr<const Contents> load() const;
  // While they are dropped: where to read a slice of the index from, or null if load() is the
  // better bargain. An event loop gets the file only if it is open.
  std::shared_ptr<io::File> file_for_slice() const;
  const SparseIndex& sparse_index() const { return sparse_; }
  // Loads them if they are being read, and there is room or the slices have cost as much.
  void load_if_hot() const;
  // Keeps them for as long as the layer lives, so that its file can be removed.
  void pin() const;

  // Checks the bytes of a key's extent, and returns its versions, oldest first. They point into
  // `extent` or `scratch`.
  std::vector<Version> decode(const Key& key, std::string_view extent, std::string& scratch) const;
  // Reads and checks every extent.
  void check() const;

 private:
  friend class IndexBudget;

  std::shared_ptr<const Contents> read_contents(io::Container container, LayerBounds& bounds) const;

  io::Disk& disk_;
  io::Path path_;
  LayerBounds bounds_;
  uint64_t serial_;
  uint64_t size_bytes_ = 0;
  uint64_t keys_ = 0;
  uint64_t index_bytes_ = 0;
  SparseIndex sparse_;

  mutable std::atomic<std::shared_ptr<const Contents>> contents_;
  mutable std::atomic<uint64_t> used_at_ = 0;
  mutable std::mutex load_mutex_;
  mutable std::shared_ptr<const Contents> pinned_;
  mutable std::atomic<std::shared_ptr<io::File>> file_;  // It may stay open without the index.
  mutable std::atomic<size_t> slices_read_ = 0;          // Since the whole was.
};

class LayerWriter {
 public:
  LayerWriter(io::Disk& disk, const io::Path& path, LayerKind kind, LsnRange lsns, Codec codec);

  // Keys come in order, and versions oldest first.
  void add(const Key& key, std::span<const Version> versions);
  uint64_t size_bytes() const { return container_.offset(); }
  // Syncs the file. It must have a key.
  void finish();

 private:
  io::ContainerWriter container_;
  LayerKind kind_;
  LsnRange lsns_;
  Codec codec_;
  LayerIndex index_;
  std::string extent_;
  std::string packed_;
};

using Layers = std::vector<std::shared_ptr<const Layer>>;

}  // namespace varve::store
