#include "sidecar/remote/restoration.h"

#include <future>

#include "sidecar/io/container.h"
#include "sidecar/remote/prefetch.h"
#include "sidecar/remote/stub.h"
#include "sidecar/remote/transfers.h"

namespace varve::remote {
namespace {

constexpr size_t kRestoringThreads = 16;

// A bucket may have other writers, and its contents are data.
void check_root(const Root& root, const std::string& name) {
  const auto check_path = [&](const io::Path& path) {
    if (path.empty() || path.is_absolute() || path != path.lexically_normal() ||
        *path.begin() == ".." || path.native().starts_with(Folder::kOwnPrefix)) {
      io::throw_damaged(name, "it names a path outside the tenant");
    }
  };
  for (const std::string& directory : root.directories()) check_path(directory);
  for (const FileRecord& file : root.files()) {
    check_path(file.path());
    uint64_t size = file.contents().size();
    for (const ObjectRecord& part : file.parts()) size += part.size();
    if (size < file.size() || file.index_offset() > file.size())
      io::throw_damaged(name, "its sizes do not add up");
  }
}

void restore_file(Tier& tier, const Root& root, int index, const io::Path& directory,
                  RoleFinder role_of, const io::Path& prefetched) {
  const FileRecord& file = root.files(index);
  const Role role = role_of(file.path());
  if (!prefetched.empty() && take_prefetched(tier.local, prefetched, file, directory / file.path()))
    return;
  const bool ends_log =
      role == Role::kLog &&
      (index + 1 == root.files_size() ||
       io::Path(root.files(index + 1).path()).parent_path() != io::Path(file.path()).parent_path());
  if (ends_log || !can_be_evicted(role, file.size()) || file.index_offset() == 0) {
    return download(tier, file, directory / file.path());
  }
  write_stub(tier.local, directory / (file.path() + std::string(kStubSuffix)), file,
             fetch_edges(tier, file));
}

}  // namespace

void restore(Tier& tier, const Root& root, const io::Path& directory, RoleFinder role_of,
             const io::Path& prefetched) {
  check_root(root, tier.bucket.name_of(root.tenant() + "/root"));
  for (const std::string& name : root.directories()) tier.local.make_directory(directory / name);

  std::atomic<int> next = 0;
  const auto work = [&] {
    try {
      for (int index = next++; index < root.files_size(); index = next++)
        restore_file(tier, root, index, directory, role_of, prefetched);
    } catch (...) {
      next = root.files_size();
      throw;
    }
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < kRestoringThreads)
    workers.push_back(std::async(std::launch::async, work));
  for (auto& worker : workers) worker.get();
}

}  // namespace varve::remote
