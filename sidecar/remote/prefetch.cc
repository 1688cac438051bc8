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
  struct Wanted {
    std::string name;
    const FileRecord* file;
    bool is_whole;
  };
  std::vector<Wanted> wanted;
  for (const FileRecord& file : forecast.files())
    wanted.push_back({cached_name(file) + std::string(kStubSuffix), &file, false});
  for (const FileRecord& file : forecast.files()) {
    if (file.size() > budget_bytes) continue;
    budget_bytes -= file.size();
    wanted.push_back({cached_name(file), &file, true});
  }
  tier.local.make_directory(cache);
  const std::vector<std::string> present = tier.local.list(cache);
  std::set<std::string> unwanted(present.begin(), present.end());
  std::erase_if(wanted, [&](const Wanted& each) { return unwanted.erase(each.name) > 0; });
  for (const std::string& name : unwanted) tier.local.remove(cache / name);

  const io::Path draft = cache / "next.tmp";
  for (const auto& [name, file, is_whole] : wanted) {
    if (cancelled()) return;
    try {
      if (is_whole) download(tier, *file, draft);
      if (!is_whole) write_stub(tier.local, draft, *file, fetch_edges(tier, *file, false));
      tier.local.rename(draft, cache / name);
    } catch (const Error& error) {
      // Most likely the primary has merged it away since.
      if (error.code() != Code::kDamaged) throw;
    }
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
