#include "sidecar/store/layer_index.h"

#include <algorithm>
#include <utility>

namespace varve::store {
namespace {

template <Packed T>
void encode_array(std::string& out, const std::vector<T>& items) {
  append(out, static_cast<uint32_t>(items.size()));
  out.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
}

template <Packed T>
std::vector<T> decode_array(ByteReader& reader) {
  const auto count = reader.read<uint32_t>();
  const std::string_view bytes = reader.take(count * sizeof(T));
  std::vector<T> items(count);
  bytes.copy(reinterpret_cast<char*>(items.data()), bytes.size());
  return items;
}

}  // namespace

void LayerIndex::add(const Key& key, Extent extent) {
  ensure(empty() || (last_key() < key && extent.offset == end_offset_), "keys come in order");
  ensure(uint64_t{extent.offset} + extent.size <= kMaxOffset, "a layer is under 2 GiB");
  if (empty() || objects_.back().id != key.object) objects_.push_back({key.object, 0});
  entries_.push_back({key.block, extent.offset * 2 + (extent.has_base ? 1 : 0)});
  objects_.back().end_entry = entries_.size();
  end_offset_ = extent.offset + extent.size;
}

std::optional<Extent> LayerIndex::find(const Key& key) const {
  const auto object = std::ranges::lower_bound(objects_, key.object, {}, &Object::id);
  if (object == objects_.end() || object->id != key.object) return std::nullopt;

  const Entry* begin = entries_.data() + (object == objects_.begin() ? 0 : object[-1].end_entry);
  const Entry* end = entries_.data() + object->end_entry;
  if (key.block < begin->block) return std::nullopt;
  // Where no block is left out, as in most images, this is the place.
  const Entry* entry = begin + std::min<size_t>(key.block - begin->block, end - begin - 1);
  if (entry->block > key.block)
    entry = std::ranges::lower_bound(begin, entry, key.block, {}, &Entry::block);
  if (entry->block != key.block) return std::nullopt;
  return extent_at(entry - entries_.data());
}

Extent LayerIndex::extent_at(size_t entry) const {
  const uint32_t offset = entries_[entry].offset_and_base / 2;
  const uint32_t next =
      entry + 1 == entries_.size() ? end_offset_ : entries_[entry + 1].offset_and_base / 2;
  return {offset, next - offset, entries_[entry].offset_and_base % 2 == 1};
}

size_t LayerIndex::memory_bytes() const {
  return objects_.capacity() * sizeof(Object) + entries_.capacity() * sizeof(Entry);
}

void LayerIndex::encode(std::string& out) const {
  append(out, end_offset_);
  encode_array(out, objects_);
  encode_array(out, entries_);
}

LayerIndex LayerIndex::decode(ByteReader& reader) {
  LayerIndex index;
  index.end_offset_ = reader.read<uint32_t>();
  index.objects_ = decode_array<Object>(reader);
  index.entries_ = decode_array<Entry>(reader);
  if (!index.is_in_order())
    throw Error(Code::kDamaged, "\"{}\" is damaged: its index is out of order", reader.what());
  return index;
}

bool LayerIndex::is_in_order() const {
  uint64_t covered = 0;
  for (const Object& object : objects_) {
    if (object.end_entry <= std::exchange(covered, object.end_entry)) return false;
  }
  if (empty() || covered != entries_.size()) return false;
  std::optional<Key> last;
  for (Cursor cursor(*this); !cursor.done(); last = cursor.key(), cursor.next()) {
    const Extent extent = cursor.extent();
    if (cursor.key() <= last || uint64_t{extent.offset} + extent.size > kMaxOffset) return false;
  }
  return true;
}

}  // namespace varve::store
