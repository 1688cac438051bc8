#include "sidecar/store/index_set.h"

namespace varve::store {

const Layer::Contents* IndexSet::find(const Layer& layer, const Key& key, bool is_needed) {
  const auto [entry, is_new] = whole_.try_emplace(&layer);
  std::shared_ptr<const Layer::Contents>& whole = entry->second;
  if (!whole) whole = layer.loaded();
  if (whole) return whole.get();
  misses_ += is_new ? 1 : 0;

  const size_t number = layer.sparse_index().slice_of(key);
  if (const auto known = slices_.find({&layer, number}); known != slices_.end()) {
    const Slice& slice = known->second;
    if (slice.state == Slice::kDamaged && is_needed)
      io::throw_damaged(*slice.contents.file, "its index fails its checksum");
    return slice.state == Slice::kRead ? &slice.contents : nullptr;
  }
  const auto file = layer.file_for_slice();
  if (!file) return is_needed ? (whole = layer.load()).get() : nullptr;
  const auto [objects, entries] = layer.sparse_index().ranges(number);
  Slice slice{&layer,
              number,
              {file},
              reads_.add(*file, objects.offset, objects.size),
              reads_.add(*file, entries.offset, entries.size)};
  wanted_.push_back(&slices_.emplace(std::pair(&layer, number), std::move(slice)).first->second);
  return nullptr;
}

void IndexSet::take_reads() {
  for (Slice* slice : wanted_) {
    auto index = slice->layer->sparse_index().decode(
        slice->number, reads_.bytes(slice->objects_read), reads_.bytes(slice->entries_read));
    slice->state = index ? Slice::kRead : Slice::kDamaged;
    if (index) slice->contents.index = std::move(*index);
  }
  wanted_.clear();
  reads_ = {};
}

}  // namespace varve::store
