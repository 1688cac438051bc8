#include "sidecar/store/store.h"

#include <algorithm>
#include <set>

#include "sidecar/io/background.h"
#include "sidecar/io/counters.h"

namespace varve::store {
namespace {

// A key with this many versions in one flush gets an image, and does not wait for compaction.
constexpr size_t kLongChain = 256;
// A summary of so few would save a read little, and unlike their indexes it cannot be dropped.
constexpr size_t kFewLayers = 4;

Manifest manifest_of(Lsn flushed, Lsn collected, const Layers& layers) {
  Manifest manifest;
  manifest.set_flushed_lsn(flushed.value);
  manifest.set_collected_lsn(collected.value);
  for (const auto& layer : layers) manifest.add_layers(layer->name());
  return manifest;
}

}  // namespace

void Store::create(io::Disk& disk, const io::Path& directory, Lsn lsn) {
  disk.make_directory(directory / kLayerFolder);
  write_manifest(disk, directory, manifest_of(lsn, Lsn{}, {}));
}

Store::Store(io::Disk& disk, io::Path directory, Codec codec, Parent parent)
    : disk_(disk), directory_(std::move(directory)), codec_(codec), parent_(parent) {
  // A process that died may have renamed the manifest without syncing that.
  disk_.sync_directory(directory_);
  const Manifest manifest = read_manifest(disk_, directory_);
  const std::set<std::string> names(manifest.layers().begin(), manifest.layers().end());
  Layers layers;
  for (const auto& name : names) {
    layers.push_back(std::make_shared<Layer>(disk_, directory_ / kLayerFolder / name));
  }
  collected_lsn_ = Lsn{manifest.collected_lsn()};
  install(Lsn{manifest.flushed_lsn()},
          {open_, nullptr, std::make_shared<LayerMap>(std::move(layers), Summaries())});
  for (const auto& name : disk_.list(directory_ / kLayerFolder)) {
    if (!names.contains(name)) disk_.remove(directory_ / kLayerFolder / name);
  }
}

NewLayers Store::new_layers(LayerKind kind, LsnRange lsns) const {
  // Compaction will soon rewrite a flushed layer.
  const bool hurry = kind == LayerKind::kFlushed && codec_ != Codec::kNone;
  return {disk_, directory_ / kLayerFolder, kind, lsns, hurry ? Codec::kLz4 : codec_};
}

void Store::freeze(Lsn lsn) {
  const std::lock_guard lock(publish_mutex_);
  const auto current = snapshot();
  ensure(!current->frozen, "a frozen layer is flushed before the next");
  auto next = std::make_shared<OpenLayer>();
  install(flushed_lsn(), {next, open_, current->map});
  open_ = std::move(next);
  frozen_lsn_ = lsn;
}

void Store::flush(const ImageBuilder& image_builder) {
  const Lsn lsn = frozen_lsn_;
  const auto frozen = snapshot()->frozen;
  NewLayers delta = new_layers(LayerKind::kFlushed, {flushed_lsn() + 1, lsn});
  std::vector<Key> long_chains;
  for (const auto& [key, versions] : frozen->sorted_chains()) {
    delta.add(key, versions);
    if (versions.size() >= kLongChain) long_chains.push_back(key);
  }
  NewLayers images = new_layers(LayerKind::kImage, {lsn, lsn});
  image_builder(long_chains, images);
  publish({}, {&delta, &images}, lsn);
}

void Store::replace(const Layers& old, std::initializer_list<NewLayers*> added, Lsn collected) {
  for (const auto& layer : old) layer->pin();
  collected_lsn_ = std::max(collected_lsn(), collected);
  publish(old, added, std::nullopt);
  for (const auto& layer : old) disk_.remove(layer->path());
}

bool Store::revise_map() {
  const auto map = snapshot()->map;
  if (map->layers().size() <= kFewLayers && map->summaries().empty()) return false;
  const auto revision = map->revise();
  if (!revision) return false;

  const std::lock_guard lock(publish_mutex_);
  const auto current = snapshot();
  Summaries summaries = current->map->summaries();
  for (const auto& old : revision->old) std::erase(summaries, old);
  summaries.push_back(revision->made);
  install(flushed_lsn(), {current->open, current->frozen,
                          std::make_shared<LayerMap>(current->map->layers(), summaries)});
  return true;
}

void Store::publish(const Layers& old, std::initializer_list<NewLayers*> added,
                    std::optional<Lsn> flushed) {
  Layers next;
  for (NewLayers* each : added) std::ranges::move(each->finish(), std::back_inserter(next));
  disk_.sync_directory(directory_ / kLayerFolder);
  for (const auto& layer : next) io::counters.rewritten_bytes += flushed ? 0 : layer->size_bytes();

  const std::lock_guard lock(publish_mutex_);
  const auto current = snapshot();
  const std::set gone(old.begin(), old.end());
  std::ranges::copy_if(current->map->layers(), std::back_inserter(next),
                       [&](const auto& layer) { return !gone.contains(layer); });
  // Even if this fails, the manifest on disk may name them.
  for (NewLayers* each : added) each->keep();
  const Lsn lsn = flushed.value_or(flushed_lsn());
  write_manifest(disk_, directory_, manifest_of(lsn, collected_lsn(), next));
  install(lsn, {current->open, flushed ? nullptr : current->frozen,
                std::make_shared<LayerMap>(std::move(next), current->map->summaries())});
}

void Store::install(Lsn flushed, Snapshot next) {
  const size_t backlog = std::ranges::count(next.map->layers(), LayerKind::kFlushed,
                                            [](const auto& layer) { return layer->bounds().kind; });
  auto shared = std::make_shared<const Snapshot>(std::move(next));
  const std::lock_guard lock(mutex_);
  snapshot_.swap(shared);
  flushed_lsn_ = flushed;
  backlog_ = backlog;
}

std::shared_ptr<const Snapshot> Store::snapshot() const {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

void Store::load_hot_indexes() const {
  const io::Background background;
  for (const auto held = snapshot(); const auto& layer : held->map->layers()) {
    try {
      layer->load_if_hot();
    } catch (const Error&) {
      // Reads go on by slices, and report what is wrong.
    }
  }
}

Lookup Store::lookup() const {
  Lineage lineage;
  Lsn last = Lsn::max();
  for (const Store* store = this; store != nullptr; store = store->parent_.store) {
    const Parent& parent = store->parent_;
    lineage.push_back(
        {store->snapshot(), {parent.store != nullptr ? parent.fork + 1 : Lsn{}, last}});
    last = std::min(last, parent.fork);
  }
  return {disk_, std::move(lineage)};
}

Lsn Store::flushed_lsn() const {
  const std::lock_guard lock(mutex_);
  return flushed_lsn_;
}

size_t Store::backlog() const {
  const std::lock_guard lock(mutex_);
  return backlog_;
}

StoreSize Store::size() const {
  StoreSize size;
  for (const auto& layer : layers()) {
    ++size.layers;
    size.layer_bytes += layer->size_bytes();
    size.index_bytes += layer->index_bytes();
  }
  return size;
}

}  // namespace varve::store
