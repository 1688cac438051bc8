#include "sidecar/store/sparse_index.h"

#include <algorithm>
#include <span>

#include "common/checksum.h"

namespace varve::store {
namespace {

constexpr size_t kSliceEntries = 256;

template <typename T>
std::string_view bytes_of_all(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

template <typename T>
void copy_all(std::string_view bytes, std::vector<T>& items) {
  items.resize(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
}

}  // namespace

SparseIndex::SparseIndex(const LayerIndex& index, uint64_t offset)
    : objects_at_(offset + sizeof index.end_offset_ + sizeof(uint32_t)),
      entries_at_(objects_at_ + std::span(index.objects_).size_bytes() + sizeof(uint32_t)),
      entries_(index.size()) {
  const auto object_of = [&](size_t entry) {
    return std::ranges::upper_bound(index.objects_, entry, {}, &LayerIndex::Object::end_entry);
  };
  slices_.reserve((entries_ + kSliceEntries - 1) / kSliceEntries);
  for (size_t first = 0; first < entries_; first += kSliceEntries) {
    const size_t last = std::min(first + kSliceEntries, entries_) - 1;
    const std::span objects(object_of(first), object_of(last) + 1);
    const auto entries = std::span(index.entries_).subspan(first, last + 1 - first);
    const Extent extent = index.extent_at(last);
    slices_.push_back({{objects[0].id, entries[0].block},
                       static_cast<uint32_t>(objects.data() - index.objects_.data()),
                       static_cast<uint32_t>(objects.size()),
                       extent.offset + extent.size,
                       crc32c(bytes_of_all(entries), crc32c(bytes_of_all(objects)))});
  }
}

size_t SparseIndex::slice_of(const Key& key) const {
  const auto after = std::ranges::upper_bound(slices_, key, {}, &Slice::first_key);
  return std::max<ptrdiff_t>(after - slices_.begin() - 1, 0);
}

std::array<SparseIndex::Range, 2> SparseIndex::ranges(size_t slice) const {
  const size_t first = slice * kSliceEntries;
  return {Range{objects_at_ + slices_[slice].first_object * sizeof(LayerIndex::Object),
                slices_[slice].objects * sizeof(LayerIndex::Object)},
          Range{entries_at_ + first * sizeof(LayerIndex::Entry),
                std::min(kSliceEntries, entries_ - first) * sizeof(LayerIndex::Entry)}};
}

std::optional<LayerIndex> SparseIndex::decode(size_t slice, std::string_view objects,
                                              std::string_view entries) const {
  if (crc32c(entries, crc32c(objects)) != slices_[slice].crc) return std::nullopt;
  LayerIndex index;
  copy_all(objects, index.objects_);
  copy_all(entries, index.entries_);
  for (LayerIndex::Object& object : index.objects_)
    object.end_entry = std::min(object.end_entry - slice * kSliceEntries, index.size());
  index.end_offset_ = slices_[slice].end_offset;
  return index;
}

}  // namespace varve::store
