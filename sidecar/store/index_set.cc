#include "sidecar/store/index_set.h"

namespace varve::store {

const Layer::Contents* IndexSet::find(const Layer& layer, const Key& key) {
  const auto [entry, is_new] = whole_.try_emplace(&layer);
  std::shared_ptr<const Layer::Contents>& whole = entry->second;
  if (!whole) whole = layer.loaded();
  if (whole) return whole.get();
  misses_ += is_new ? 1 : 0;

  const size_t slice = layer.sparse_index().slice_of(key);
  if (const auto known = slices_.find({&layer, slice}); known != slices_.end())
    return known->second.get();
  auto file = layer.file_for_slice();
  if (!file) return (whole = layer.load()).get();
  const auto [objects, entries] = layer.sparse_index().ranges(slice);
  wanted_.push_back({&layer, slice, file, reads_.add(*file, objects.offset, objects.size),
                     reads_.add(*file, entries.offset, entries.size)});
  slices_[{&layer, slice}] = nullptr;
  return nullptr;
}

void IndexSet::take_reads() {
  for (auto& [layer, slice, file, objects_read, entries_read] : std::exchange(wanted_, {})) {
    auto index =
        layer->sparse_index().decode(slice, reads_.bytes(objects_read), reads_.bytes(entries_read));
    if (!index) io::throw_damaged(*file, "its index fails its checksum");
    slices_[{layer, slice}] =
        std::make_unique<Layer::Contents>(Layer::Contents{std::move(file), std::move(*index)});
  }
  reads_ = {};
}

}  // namespace varve::store
