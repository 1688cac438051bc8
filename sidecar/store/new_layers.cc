#include "sidecar/store/new_layers.h"

#include "common/posix.h"
#include "sidecar/io/logging.h"

namespace varve::store {

NewLayers::~NewLayers() {
  try {
    for (const io::Path& path : paths_) disk_.remove(path);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());  // It will go when the store is next opened.
  }
}

void NewLayers::end_layer() {
  if (writer_) writer_->finish();
  writer_.reset();
}

void NewLayers::add(const Key& key, std::span<const Version> versions) {
  // A flush is one file, however large.
  if (writer_ && kind_ != LayerKind::kFlushed && writer_->size_bytes() >= disk_.file_bytes())
    end_layer();
  if (!writer_) {
    // The random part means that no name is ever used twice.
    paths_.push_back(directory_ / fmt::format("{:016X}-{:016X}-{:.12}.{}", lsns_.first.value,
                                              lsns_.last.value, random_id(),
                                              kind_ == LayerKind::kImage ? "image" : "delta"));
    writer_.emplace(disk_, paths_.back(), kind_, lsns_, codec_);
  }
  writer_->add(key, versions);
}

void NewLayers::add_base(const Key& key, std::string_view value) {
  const Version version{lsns_.last, true, value};
  add(key, {&version, 1});
}

Layers NewLayers::finish() {
  end_layer();
  Layers layers;
  layers.reserve(paths_.size());
  for (const io::Path& path : paths_) layers.push_back(std::make_shared<Layer>(disk_, path));
  return layers;
}

}  // namespace varve::store
