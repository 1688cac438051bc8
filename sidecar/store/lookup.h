#pragma once

#include <forward_list>
#include <memory>
#include <span>
#include <vector>

#include "sidecar/io/read_batch.h"
#include "sidecar/store/index_set.h"
#include "sidecar/store/layer_map.h"
#include "sidecar/store/open_layer.h"

namespace varve::store {

// The layers of a store at one moment. Holding it keeps them readable.
struct Snapshot {
  std::shared_ptr<const OpenLayer> open;
  std::shared_ptr<const OpenLayer> frozen;  // The open layer before it, until that is flushed.
  std::shared_ptr<const LayerMap> map;
};

// What one store adds to a branch's history: the branch's own, or an ancestor's up to a fork.
struct Generation {
  std::shared_ptr<const Snapshot> snapshot;
  LsnRange lsns;
};
using Lineage = std::vector<Generation>;  // Newest first.

// What reading a history costs.
struct Cost {
  size_t layers = 0;
  uint64_t bytes = 0;
  uint64_t image_bytes = 0;  // Of the image that it begins with, if it does.
  bool is_one_image = false;
  size_t probes = 0;      // The indexes and summaries that it looked in.
  bool has_base = false;  // For sure.
};

// A stretch of one key's history.
struct Stretch {
  Key key;
  LsnRange lsns;
};

// Where one key's versions lie in a layer.
struct Location {
  const Layer* layer = nullptr;
  Key key;
  Extent extent;
  Lsn least;  // Earlier versions are not part of the history.
};

// A batch of reads: plan() each, read() them with one wait, then take the versions().
class Lookup {
 public:
  Lookup(io::Disk& disk, Lineage lineage) : disk_(disk), lineage_(std::move(lineage)) {}

  // Plans the reading of one history, whose stretches come newest first. Returns its index.
  size_t plan(std::span<const Stretch> history);
  size_t plan(const Stretch& stretch) { return plan({&stretch, 1}); }

  // The steps of plan(), which has to wait where indexes are not in memory. Begin each plan, and
  // then finish them together, or else carry out index_reads() and resume until there are none.
  size_t begin_plan(std::span<const Stretch> history);
  void finish_plans();
  io::ReadBatch* index_reads() { return unfinished_.empty() ? nullptr : &indexes_.reads(); }
  void resume_plans();

  // Known as soon as it is planned.
  Cost cost(size_t index) const;
  // If the history ends with the last version of an extent on the local disk, which has a base.
  std::optional<Location> last_location(size_t index) const;
  bool reads_any(size_t index, absl::FunctionRef<bool(const Layer&)> is_meant) const;

  // How many indexes it has used, and how many of those it had to load.
  size_t indexes() const { return indexes_.size(); }
  size_t index_misses() const { return indexes_.misses(); }

  void read() { reads().run(disk_); }
  // For a caller that reads by itself.
  io::ReadBatch& reads();

  // The bytes at last_location(), unchecked.
  std::string_view last_extent(size_t index) const;
  // From the newest base on, or all if there is none; oldest first. They live as long as we do.
  std::vector<Version> versions(size_t index);

  // All three steps, for one stretch.
  std::vector<Version> read_one(const Stretch& stretch) {
    const size_t index = plan(stretch);
    read();
    return versions(index);
  }

 private:
  // What one layer adds to a history.
  struct Part {
    Stretch stretch;
    const Layer* layer = nullptr;
    size_t read = 0;
    Extent extent;
    const io::File* file = nullptr;
    std::vector<Version> in_memory;  // Newest first, if there is no layer.
  };
  struct Plan {
    std::vector<Part> parts;
    size_t probes = 0;
    bool has_base = false;
    size_t slices_wanted = 0;
  };
  struct Unfinished {
    size_t index;
    std::vector<Stretch> history;
  };

  void try_plan(size_t index, std::span<const Stretch> history);
  // Returns false if older layers are not wanted.
  bool plan_stretch(const Snapshot& snapshot, const Stretch& stretch, Plan& plan);
  const Plan& finished_plan(size_t index) const;

  io::Disk& disk_;
  Lineage lineage_;
  IndexSet indexes_;
  std::vector<Unfinished> unfinished_;
  io::ReadBatch batch_;
  std::vector<Plan> plans_;
  std::forward_list<std::string> decompressed_;
};

}  // namespace varve::store
