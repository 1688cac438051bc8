#include "extension/smgr/layer_files.h"

#include <fcntl.h>

#include <map>

#include "common/posix.h"
#include "extension/pg/guard.h"

namespace varve::smgr {
namespace {

constexpr int kMostOpenLayers = 64;

struct OpenLayerFile {
  UniqueFd file;
  uint64_t last_used = 0;
};
using OpenLayerFiles = std::map<std::string, OpenLayerFile, std::less<>>;

OpenLayerFiles& open_layer_files() {
  static auto* const files = new OpenLayerFiles();  // Never destroyed: used by exit callbacks.
  return *files;
}

}  // namespace

int open_layer_file(const char* path, bool is_direct) {
  static uint64_t clock = 0;
  OpenLayerFiles& files = open_layer_files();
  auto found = files.find(std::string_view(path));
  if (found == files.end()) {
    // Postgres lends a third of its descriptors, and others need some of those.
    if (std::ssize(files) >= std::clamp(max_safe_fds / 12, 1, kMostOpenLayers)) {
      const auto last_used = [](const auto& each) { return each.second.last_used; };
      close_layer_file(std::ranges::min_element(files, {}, last_used)->first.c_str());
    }
    UniqueFd file(::open(path, O_RDONLY | O_CLOEXEC | (is_direct ? O_DIRECT : 0)));
    if (!file) return -1;
    pg::call([] { ReserveExternalFD(); });
    found = files.emplace(path, OpenLayerFile{std::move(file)}).first;
  }
  found->second.last_used = ++clock;
  return found->second.file.get();
}

void close_layer_file(const char* path) {
  OpenLayerFiles& files = open_layer_files();
  const auto found = files.find(std::string_view(path));
  if (found == files.end()) return;
  files.erase(found);
  ReleaseExternalFD();
}

}  // namespace varve::smgr
