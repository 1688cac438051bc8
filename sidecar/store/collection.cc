#include "sidecar/store/collection.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include "sidecar/io/background.h"
#include "sidecar/io/reserve.h"
#include "sidecar/store/compaction.h"
#include "sidecar/store/garbage.h"
#include "sidecar/store/key_merge.h"

namespace varve::store {
namespace {

constexpr size_t kKeysPerImaging = 128;
// How many layers are gone through side by side, with their indexes in memory.
constexpr size_t kVictimsAtOnce = 128;

Layers layers_within(const Store& store, LsnRange gap) {
  Layers layers = store.layers();
  std::erase_if(layers, [&](const auto& layer) {
    return !gap.contains(layer->bounds().lsns.first) || !gap.contains(layer->bounds().lsns.last);
  });
  return layers;
}

Layers take_if(Layers& layers, absl::FunctionRef<bool(const LayerBounds&)> is_wanted) {
  Layers taken;
  for (auto& layer : layers) {
    if (is_wanted(layer->bounds())) taken.push_back(std::exchange(layer, nullptr));
  }
  std::erase(layers, nullptr);
  return taken;
}

// Removes layers from one gap, in pieces that each commit through the manifest. A removed layer
// takes room for as long as anything holds it.
class GapCollector {
 public:
  // The images stand at `lsn`, which no layer of the gap goes beyond.
  GapCollector(Store& store, const Collection& collection, const GapEnd& end, Lsn lsn,
               const std::stop_token& stop)
      : store_(store), collection_(collection), end_(end), lsn_(lsn), stop_(stop) {}

  // Until then, they read their sources' pages from older layers.
  void give_borrowers_bases() {
    for (const auto& [object, blocks] : end_.borrowers) {
      for (uint32_t block = 0; block < blocks; ++block) {
        consider({object, block},
                 [](const Lookup& lookup, size_t read) { return !lookup.cost(read).has_base; });
      }
    }
    end_piece(std::nullopt);
  }

  void remove(Layers layers) {
    std::ranges::sort(layers, {}, [](const auto& layer) { return layer->bounds().first_key; });
    for (size_t first = 0; first < layers.size(); first += kVictimsAtOnce) {
      const auto some =
          std::span(layers).subspan(first, std::min(kVictimsAtOnce, layers.size() - first));
      remove_together({std::move_iterator(some.begin()), std::move_iterator(some.end())});
    }
  }

 private:
  using Test = absl::FunctionRef<bool(const Lookup&, size_t read)>;

  void remove_together(Layers layers) {
    victims_ = layers;
    absl::flat_hash_set<uint64_t> going;
    for (const auto& layer : layers) going.insert(layer->rank().serial);
    for (KeyMerge merge(std::move(layers)); merge.next();) {
      consider(merge.key(), [&](const Lookup& lookup, size_t read) {
        return lookup.reads_any(
            read, [&](const Layer& layer) { return going.contains(layer.rank().serial); });
      });
    }
    end_piece(std::nullopt);
  }

  // Keys come in order. Each is planned as a reader would plan it, and gets an image if need be.
  void consider(const Key& key, Test needs_image) {
    if (!end_.is_live(key)) return;
    keys_.push_back(key);
    if (!lookup_) lookup_.emplace(store_.lookup());
    if (needs_image(*lookup_, lookup_->plan(Stretch{key, {end_.first_lsn(key), lsn_}})))
      wanted_.push_back(key);
    if (keys_.size() < kKeysPerImaging) return;
    write_images();
    // A little early, so that the next batch does not spill into a tiny layer.
    const uint64_t full = store_.disk().file_bytes();
    if (images_->count() > 1 || images_->open_bytes() >= full - full / 16) end_piece(key);
  }

  void write_images() {
    check_stop(stop_);
    keys_.clear();
    lookup_.reset();
    // NOLINTNEXTLINE(modernize-make-unique): it cannot be moved.
    if (!images_) images_.reset(new NewLayers(store_.new_layers(LayerKind::kImage, {lsn_, lsn_})));
    const io::Reserve room(io::Reserve::kPart);
    const io::WriteThrough gentle;
    auto images = std::move(images_);  // If this fails, they go before the room is taken back.
    collection_.image_builder(std::exchange(wanted_, {}), *images);
    images_ = std::move(images);
  }

  // Publishes the images, and drops the victims that end by `reached`, or else all.
  void end_piece(const std::optional<Key>& reached) {
    write_images();
    Layers gone = take_if(victims_, [&](const LayerBounds& bounds) {
      return !reached || bounds.last_key <= *reached;
    });
    if (gone.empty() && images_->count() == 0) return;
    {
      const io::Reserve room(gone.empty() ? io::Reserve::kPart : io::Reserve::kAll);
      const auto images = std::move(images_);
      store_.replace(std::exchange(gone, {}), {images.get()}, lsn_);
    }
    summarize(store_, stop_);
    collection_.between_pieces();
  }

  Store& store_;
  const Collection& collection_;
  const GapEnd& end_;
  Lsn lsn_;
  const std::stop_token& stop_;
  Layers victims_;
  std::optional<Lookup> lookup_;
  std::vector<Key> keys_;
  std::vector<Key> wanted_;
  std::unique_ptr<NewLayers> images_;
};

// Returns its fingerprint if there was nothing to do.
std::optional<size_t> collect_gap(Store& store, LsnRange gap, const Collection& collection,
                                  const std::stop_token& stop) {
  Layers layers = layers_within(store, gap);
  if (layers.empty()) return std::nullopt;
  // An earlier GC may have left no state where the newest of them ends.
  const Lsn lsn =
      std::max(layers.front()->bounds().lsns.last, std::min(store.collected_lsn(), gap.last));
  size_t fingerprint = absl::HashOf(lsn.value, collection.thorough);
  for (const auto& layer : layers) fingerprint = absl::HashOf(fingerprint, layer->rank().serial);
  if (store.clean_gaps().contains(fingerprint)) return fingerprint;

  const GapEnd end = collection.describe({gap.first, lsn});
  Victims victims = choose_victims(layers, end, collection.thorough, store.disk().file_bytes());
  if (victims.empty()) return fingerprint;
  layers.clear();
  GapCollector collector(store, collection, end, lsn, stop);
  // What no borrower reads goes first, since their bases may need much room.
  collector.remove(take_if(victims.unread, [&](const LayerBounds& bounds) {
    return end.borrowers.empty() || bounds.lsns.first > end.last_copy;
  }));
  collector.give_borrowers_bases();
  for (Layers* round : {&victims.unread, &victims.cheap, &victims.rest})
    collector.remove(std::move(*round));
  return std::nullopt;
}

}  // namespace

std::vector<LsnRange> gaps_before(std::span<const LsnRange> retained) {
  std::vector<LsnRange> gaps;
  gaps.reserve(retained.size());
  for (size_t i = 0; i < retained.size(); ++i)
    gaps.push_back({i == 0 ? Lsn{} : retained[i - 1].last + 1, retained[i].first});
  return gaps;
}

void collect(Store& store, const Collection& collection, const std::stop_token& stop) {
  if (const Lsn last = collection.retained.back().last; last != Lsn::max()) {
    const io::Reserve room;
    const Layers unreachable = layers_within(store, {last + 1, Lsn::max()});
    if (!unreachable.empty()) store.replace(unreachable, {});
  }
  summarize(store, stop);

  std::set<size_t> clean;
  std::exception_ptr lack_of_room;
  for (const LsnRange& gap : gaps_before(collection.retained)) {
    try {
      if (const auto fingerprint = collect_gap(store, gap, collection, stop))
        clean.insert(*fingerprint);
    } catch (const Error& error) {
      if (error.code() != Code::kExhausted) throw;
      lack_of_room = std::current_exception();  // Another gap may free some.
    }
  }
  store.clean_gaps() = std::move(clean);
  if (lack_of_room) std::rethrow_exception(lack_of_room);
}

}  // namespace varve::store
