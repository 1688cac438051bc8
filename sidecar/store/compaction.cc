#include "sidecar/store/compaction.h"

#include <deque>

#include "sidecar/io/background.h"
#include "sidecar/store/key_merge.h"

namespace varve::store {
namespace {

// More at once when compaction is behind, which costs less for each.
constexpr size_t kMaxMergeWidth = 8;
constexpr uint64_t kReadBytes = 2 << 20;
constexpr size_t kKeysPerBatch = 1024;

// A key gets an image when a read of it would visit this many layers, or fetch this much.
constexpr size_t kImageAtLayers = 3;
constexpr uint64_t kImageAtBytes = 32 << 10;
// Or when this much has been written to it, so that the image at most doubles that. After a bulk
// load, this is what spares each read its redo.
constexpr uint64_t kImageAtNewBytes = 4 << 10;
// The costliest keys come first, up to this many bytes of images for each byte merged. That bounds
// the write amplification of a workload that touches many pages lightly.
constexpr double kImageBytesPerMergedByte = 1.8;
constexpr uint64_t kImageBytesAtLeast = 256 << 10;
// Layers are read together, so one more delays a read only as much as the redo of this much does.
constexpr uint64_t kRecordBytesPerLayer = 512;

// They must be consecutive: a delta layer has every version of its keys in its range.
Layers pick_inputs(const Store& store) {
  Layers flushed = store.layers();
  std::erase_if(flushed,
                [](const auto& layer) { return layer->bounds().kind != LayerKind::kFlushed; });
  std::ranges::sort(flushed, {}, [](const auto& layer) { return layer->bounds().lsns.first; });
  size_t count = std::min<size_t>(flushed.size(), 1);
  uint64_t bytes = 0;
  for (; count < std::min(flushed.size(), kMaxMergeWidth); ++count) {
    bytes += flushed[count - 1]->size_bytes();
    if (flushed[count]->bounds().lsns.first != flushed[count - 1]->bounds().lsns.last + 1 ||
        bytes + flushed[count]->size_bytes() > LayerIndex::kMaxOffset / 2) {
      break;
    }
  }
  flushed.resize(count);
  return flushed;
}

// Copies the next few keys. Returns false when there are no more.
bool merge_batch(io::Disk& disk, const Layers& inputs, KeyMerge& merge,
                 absl::FunctionRef<void(const Key&, std::span<const Version>)> output) {
  struct Piece {
    Key key;
    size_t layer;
  };
  std::vector<Piece> pieces;
  std::vector<std::shared_ptr<const Layer::Contents>> contents;
  for (const auto& input : inputs) contents.push_back(input->load());
  io::ReadBatch batch;
  for (uint64_t bytes = 0; bytes < kReadBytes && merge.next();) {
    for (const auto& [layer, extent] : merge.places()) {
      batch.add(*contents[layer]->file, extent.offset, extent.size);
      pieces.push_back({merge.key(), layer});
      bytes += extent.size;
    }
  }
  batch.run(disk);

  std::vector<Version> versions;
  std::deque<std::string> scratch;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto& [key, layer] = pieces[i];
    std::ranges::move(inputs[layer]->decode(key, batch.bytes(i), scratch.emplace_back()),
                      std::back_inserter(versions));
    if (i + 1 < pieces.size() && pieces[i + 1].key == key) continue;
    output(key, versions);
    versions.clear();
    scratch.clear();
  }
  return !pieces.empty();
}

uint64_t bytes_since_image(const Key& key, std::span<const Version> versions,
                           const Imaging& imaging) {
  uint64_t bytes = 0;
  for (auto each = versions.rbegin(); each != versions.rend() && !imaging.is_image(key, *each);
       ++each) {
    bytes += each->value.size();
  }
  return bytes;
}

std::vector<Key> costliest_keys(const Store& store, const Layers& merged,
                                std::span<const Key> much_written, uint64_t budget_bytes) {
  struct Candidate {
    Cost cost;
    Key key;
  };
  std::vector<Candidate> candidates;
  const Lsn lsn = merged.back()->bounds().lsns.last;
  KeyMerge merge(merged);
  for (bool more = true; more;) {
    Lookup lookup = store.lookup();
    for (size_t planned = 0; planned < kKeysPerBatch && (more = merge.next()); ++planned) {
      io::Background::offer_core();
      const Cost cost = lookup.cost(lookup.plan(Stretch{merge.key(), {Lsn{}, lsn}}));
      if (cost.layers >= kImageAtLayers || cost.bytes >= kImageAtBytes ||
          (std::ranges::binary_search(much_written, merge.key()) && !cost.is_one_image)) {
        candidates.push_back({cost, merge.key()});
      }
    }
  }
  std::ranges::sort(candidates, std::greater(), [](const Candidate& candidate) {
    const Cost& cost = candidate.cost;
    return cost.layers * kRecordBytesPerLayer + cost.bytes - cost.image_bytes;
  });
  std::vector<Key> keys;
  for (uint64_t bytes = 0; const auto& [cost, key] : candidates) {
    const uint64_t needed = cost.image_bytes > 0 ? cost.image_bytes : kUsualImageBytes;
    if (bytes + needed > budget_bytes) continue;  // Such as the events of very many relations.
    bytes += needed;
    keys.push_back(key);
  }
  std::ranges::sort(keys);
  return keys;
}

}  // namespace

void check_stop(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(Code::kUnavailable, "the sidecar is stopping");
}

bool summarize(Store& store, const std::stop_token& stop) {
  bool worked = false;
  for (; store.revise_map(); worked = true) check_stop(stop);
  return worked;
}

bool compact_once(Store& store, const Imaging& imaging, const std::stop_token& stop) {
  const Layers inputs = pick_inputs(store);
  if (inputs.empty()) return false;
  const LsnRange lsns{inputs.front()->bounds().lsns.first, inputs.back()->bounds().lsns.last};

  NewLayers deltas = store.new_layers(LayerKind::kDelta, lsns);
  uint64_t merged_bytes = 0;
  std::vector<Key> much_written;
  const auto output = [&](const Key& key, std::span<const Version> versions) {
    deltas.add(key, versions);
    for (const Version& version : versions) merged_bytes += version.value.size();
    if (bytes_since_image(key, versions, imaging) >= kImageAtNewBytes) much_written.push_back(key);
  };
  for (KeyMerge merge(inputs); merge_batch(store.disk(), inputs, merge, output);) check_stop(stop);
  store.replace(inputs, {&deltas});
  if (lsns.last < store.collected_lsn()) return true;  // The state there may be gone.

  const auto earned =
      static_cast<uint64_t>(static_cast<double>(merged_bytes) * kImageBytesPerMergedByte);
  const std::vector<Key> keys =
      costliest_keys(store, inputs, much_written, std::max(kImageBytesAtLeast, earned));
  add_images(store, keys, lsns.last, imaging.image_builder, stop);
  return true;
}

void add_images(Store& store, std::span<const Key> keys, Lsn lsn, const ImageBuilder& image_builder,
                const std::stop_token& stop) {
  NewLayers images = store.new_layers(LayerKind::kImage, {lsn, lsn});
  for (size_t first = 0; first < keys.size(); first += kKeysPerBatch) {
    check_stop(stop);
    image_builder(keys.subspan(first, std::min(kKeysPerBatch, keys.size() - first)), images);
  }
  if (!keys.empty()) store.replace({}, {&images});
}

}  // namespace varve::store
