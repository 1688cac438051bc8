// Keeps reads short: merges flushed layers into compressed, key-partitioned ones, and writes images
// where chains are long. It changes no answer.
#pragma once

#include <stop_token>

#include "sidecar/store/store.h"

namespace varve::store {

// Background compaction waits for this many flushed layers.
inline constexpr size_t kMergeWidth = 4;

// The guess at the size of a key's image, if it has had none.
inline constexpr uint64_t kUsualImageBytes = 4 << 10;

// What compaction needs to know about values.
struct Imaging {
  ImageBuilder image_builder;
  // A base that is not one may still take work to read.
  std::function<bool(const Key&, const Version&)> is_image;
};

// Merges the oldest flushed layers, and returns false if there were none.
bool compact_once(Store& store, const Imaging& imaging, const std::stop_token& stop);

// Writes an image layer of these sorted keys, at an LSN that has been flushed.
void add_images(Store& store, std::span<const Key> keys, Lsn lsn, const ImageBuilder& image_builder,
                const std::stop_token& stop);

// Brings the layer map's summaries up to date, and returns false if they were.
bool summarize(Store& store, const std::stop_token& stop);

// Throws if background work has been told to stop.
void check_stop(const std::stop_token& stop);

}  // namespace varve::store
