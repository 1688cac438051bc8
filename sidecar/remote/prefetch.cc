#include "sidecar/remote/prefetch.h"

#include <absl/strings/escaping.h>

#include <set>

#include "sidecar/io/digest.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {
namespace {

// The record names the objects, which never change.
std::string cached_name(FileRecord file) {
  file.clear_path();
  return absl::BytesToHexString(io::sha256(file.SerializeAsString()));
}

}  // namespace

void prefetch(Tier& tier, const Forecast& forecast, const io::Path& cache, uint64_t budget_bytes,
              const Cancelled& cancelled) {
  std::map<std::string, const FileRecord*> stubs;
  std::map<std::string, const FileRecord*> wholes;
  for (const FileRecord& file : forecast.files()) {
    stubs[cached_name(file) + std::string(kStubSuffix)] = &file;
    if (file.size() > budget_bytes) continue;
    budget_bytes -= file.size();
    wholes[cached_name(file)] = &file;
  }
  tier.local.make_directory(cache);
  for (const std::string& name : tier.local.list(cache)) {
    if (stubs.erase(name) + wholes.erase(name) == 0) tier.local.remove(cache / name);
  }
  const io::Path draft = cache / "next.tmp";
  for (const auto& [name, file] : stubs) {
    if (cancelled()) return;
    write_stub(tier.local, draft, *file, fetch_edges(tier, *file));
    tier.local.rename(draft, cache / name);
  }
  for (const auto& [name, file] : wholes) {
    if (cancelled()) return;
    download(tier, *file, draft);
    tier.local.rename(draft, cache / name);
  }
}

bool take_prefetched(io::Disk& disk, const io::Path& cache, const FileRecord& file,
                     const io::Path& path) {
  const std::string name = cached_name(file);
  for (const std::string_view suffix : {std::string_view(), kStubSuffix}) {
    try {
      disk.rename(cache / (name + std::string(suffix)), path.native() + std::string(suffix));
      return true;
    } catch (const Error&) {
      // It is not there.
    }
  }
  return false;
}

}  // namespace varve::remote
