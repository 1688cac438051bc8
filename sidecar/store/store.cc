#include "sidecar/store/store.h"

#include <algorithm>
#include <set>

#include "common/posix.h"
#include "sidecar/store/manifest.pb.h"

namespace varve::store {
namespace {

constexpr io::Format kManifestFormat{"VARVEMAN", 1, "manifest"};
constexpr const char* kManifestFile = "manifest";
constexpr const char* kLayerFolder = "layers";
constexpr uint64_t kImageLayerBytes = 128 << 20;
// A key with this many versions in one flush gets an image. A heap page that is merely filled row
// by row stays below it, so a bulk load is not stored twice.
constexpr size_t kLongChain = 256;

// The random part means that no name is ever used twice, not even by a flush that is tried again.
std::string new_layer_name(LayerKind kind, LsnRange lsns) {
  return fmt::format("{:016X}-{:016X}-{:.8}.{}", lsns.first.value, lsns.last.value, random_id(),
                     kind == LayerKind::kImage ? "image" : "delta");
}

void publish(io::Disk& disk, const io::Path& directory, Lsn lsn,
             const std::vector<std::string>& layers) {
  disk.sync_directory(directory / kLayerFolder);
  Manifest manifest;
  manifest.set_flushed_lsn(lsn.value);
  manifest.mutable_layers()->Add(layers.begin(), layers.end());
  io::replace_document(disk, directory / kManifestFile, kManifestFormat,
                       manifest.SerializeAsString());
}

template <typename T>
void extend(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

void ImageWriter::add(const Key& key, std::string_view value) {
  if (layer_ && layer_->size_bytes() >= kImageLayerBytes) {
    layer_->finish();
    layer_.reset();
  }
  if (!layer_) {
    const LsnRange lsns{lsn_, lsn_};
    names_.push_back(new_layer_name(LayerKind::kImage, lsns));
    layer_.emplace(disk_, directory_ / kLayerFolder / names_.back(), LayerKind::kImage, lsns);
  }
  const Version version{lsn_, true, value};
  layer_->add(key, {&version, 1});
}

std::vector<std::string> ImageWriter::finish() {
  if (layer_) layer_->finish();
  layer_.reset();
  return std::move(names_);
}

void Store::prepare(io::Disk& disk, const io::Path& directory) {
  disk.make_directory_durably(directory / kLayerFolder);
}

void Store::create(io::Disk& disk, const io::Path& directory, Lsn lsn,
                   const std::vector<std::string>& layers) {
  publish(disk, directory, lsn, layers);
}

Store::Store(io::Disk& disk, io::Path directory) : disk_(disk), directory_(std::move(directory)) {
  // A process that died may have renamed the manifest without syncing that.
  disk_.sync_directory(directory_);
  const auto manifest =
      io::read_document<Manifest>(disk_, directory_ / kManifestFile, kManifestFormat);
  layer_names_.assign(manifest.layers().begin(), manifest.layers().end());
  install(Lsn{manifest.flushed_lsn()}, open_layers(layer_names_));
  remove_all_but(layer_names_);
}

void Store::flush(Lsn lsn, const Imager& imager) {
  std::vector<std::string> names = layer_names_;
  auto layers = snapshot()->layers;
  try {
    const auto written = write_layers(lsn, imager);
    extend(layers, open_layers(written));
    extend(names, written);
    extend(in_doubt_, written);
  } catch (const std::exception&) {
    extend(names, in_doubt_);
    remove_all_but(names);
    throw;
  }
  publish(disk_, directory_, lsn, names);
  layer_names_ = std::move(names);
  in_doubt_.clear();
  install(lsn, std::move(layers));
}

std::vector<std::string> Store::write_layers(Lsn lsn, const Imager& imager) {
  const auto chains = open_->sorted_chains();
  if (chains.empty()) return {};

  const LsnRange lsns{flushed_lsn() + 1, lsn};
  const std::string name = new_layer_name(LayerKind::kDelta, lsns);
  LayerWriter delta(disk_, directory_ / kLayerFolder / name, LayerKind::kDelta, lsns);
  std::vector<Key> long_chains;
  for (const auto& [key, versions] : chains) {
    delta.add(key, versions);
    if (versions.size() >= kLongChain) long_chains.push_back(key);
  }
  delta.finish();

  ImageWriter images(disk_, directory_, lsn);
  imager(long_chains, images);
  std::vector<std::string> names = images.finish();
  names.push_back(name);
  return names;
}

std::vector<std::shared_ptr<const Layer>> Store::open_layers(
    const std::vector<std::string>& names) {
  std::vector<std::shared_ptr<const Layer>> layers;
  layers.reserve(names.size());
  for (const auto& name : names) {
    layers.push_back(std::make_shared<Layer>(disk_, directory_ / kLayerFolder / name));
  }
  return layers;
}

void Store::install(Lsn flushed_lsn, std::vector<std::shared_ptr<const Layer>> layers) {
  std::vector<LayerBounds> bounds;
  bounds.reserve(layers.size());
  for (const auto& layer : layers) bounds.push_back(layer->bounds());
  open_ = std::make_shared<OpenLayer>();
  auto next = std::make_shared<const Snapshot>(
      Snapshot{open_, std::move(layers), LayerMap(std::move(bounds))});
  const std::lock_guard lock(mutex_);
  snapshot_.swap(next);
  flushed_lsn_ = flushed_lsn;
}

void Store::remove_all_but(const std::vector<std::string>& names) {
  const std::set<std::string> kept(names.begin(), names.end());
  for (const auto& name : disk_.list(directory_ / kLayerFolder)) {
    if (!kept.contains(name)) disk_.remove(directory_ / kLayerFolder / name);
  }
}

std::shared_ptr<const Snapshot> Store::snapshot() const {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

Lsn Store::flushed_lsn() const {
  const std::lock_guard lock(mutex_);
  return flushed_lsn_;
}

StoreSize Store::size() const {
  StoreSize size;
  const auto current = snapshot();
  for (const auto& layer : current->layers) {
    ++size.layers;
    size.layer_bytes += layer->size_bytes();
    size.index_bytes += layer->index().memory_bytes();
  }
  return size;
}

}  // namespace varve::store
