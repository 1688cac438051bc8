#include "sidecar/tenant/branch_stats.h"

#include <sys/xattr.h>

#include "common/checksum.h"
#include "common/skeleton_copier.h"
#include "sidecar/io/background.h"

namespace varve::tenant {
namespace {

constexpr const char* kStatsAttribute = "user.varve.stats";
constexpr size_t kMaxStatsBytes = 512;

io::Path folder_of(const Tenant& tenant, const std::string& id) {
  return tenant.directory() / branch_path(id);
}

// A sum, since a folder is listed in any order. Empty if it cannot be listed.
std::optional<uint32_t> checksum_of_files(const io::Path& folder) {
  uint32_t sum = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator each(folder, error); !error && each != end(each);
       each.increment(error)) {
    sum += crc32c(file_stamp(each->path()), crc32c(each->path().native()));
  }
  return error ? std::nullopt : std::optional(sum);
}

std::optional<BranchStats> load_stats(const Tenant& tenant, const std::string& id) {
  const io::Path folder = folder_of(tenant, id);
  std::array<char, kMaxStatsBytes> bytes{};
  const ssize_t size = ::getxattr(folder.c_str(), kStatsAttribute, bytes.data(), bytes.size());
  BranchStats stats;
  if (size <= 0 || !stats.ParseFromArray(bytes.data(), static_cast<int>(size)) ||
      stats.files_checksum() != checksum_of_files(folder) || tenant.failed_to_open(id)) {
    return std::nullopt;
  }
  // An opening would compare the branch with the bucket's copy.
  if (remote::Mirror* mirror = tenant.mirror();
      mirror != nullptr && (mirror->folder().is_frozen(branch_path(id)) ||
                            mirror->uploaded(branch_path(id)) > Lsn{stats.head_lsn()})) {
    return std::nullopt;
  }
  return stats;
}

}  // namespace

BranchStats stats_of(branch::Branch& branch) {
  BranchStats stats;
  stats.set_epoch(static_cast<uint64_t>(branch.acceptor().epoch()));
  stats.set_writer(branch.acceptor().writer());
  // In this order, none is ahead of the next.
  stats.set_flushed_lsn(branch.store().flushed_lsn().value);
  stats.set_ingested_lsn(branch.ingester().ingested().value);
  stats.set_head_lsn(branch.head().value);
  const store::StoreSize size = branch.store().size();
  stats.set_layers(size.layers);
  stats.set_layer_bytes(size.layer_bytes);
  stats.set_index_bytes(size.index_bytes);
  stats.set_wal_bytes(branch.log().size_bytes());
  stats.set_skeleton_bytes(branch.skeletons().size_bytes());
  stats.set_logical_bytes(branch.router().total_blocks() * kPageSize);
  return stats;
}

void add_skeleton(const branch::Branch& branch, BranchStats& stats) {
  const branch::Branch::FoundSkeleton skeleton = branch.newest_skeleton();
  stats.set_skeleton_lsn(skeleton.index.redo_lsn());
  stats.set_skeleton_owner_id(skeleton.owner->id());
}

void save_stats(const Tenant& tenant, branch::Branch& branch) {
  if (!branch.ingester().problem().empty()) return forget_stats(tenant, branch.id());
  if (branch.acceptor().is_connected()) return;
  const io::Path folder = folder_of(tenant, branch.id());
  // It is taken first, so that a change meanwhile leaves it out of date.
  const auto checksum = checksum_of_files(folder);
  BranchStats stats = stats_of(branch);
  if (!checksum || stats.ingested_lsn() < stats.head_lsn()) return;
  stats.set_files_checksum(*checksum);
  try {
    const io::LocalOnly local_only;
    add_skeleton(branch, stats);
  } catch (const std::exception&) {
    return forget_stats(tenant, branch.id());  // A listing will open the branch, and say why.
  }
  const std::string bytes = stats.SerializeAsString();
  // If this fails, as where there are no extended attributes, a listing only takes longer.
  ::setxattr(folder.c_str(), kStatsAttribute, bytes.data(), bytes.size(), 0);
}

void save_stats(const Tenant& tenant) {
  for (const auto& branch : tenant.open_branches()) save_stats(tenant, *branch);
}

void forget_stats(const Tenant& tenant, const std::string& id) {
  ::removexattr(folder_of(tenant, id).c_str(), kStatsAttribute);
}

std::map<std::string, BranchStats> saved_stats(const Tenant& tenant, const Catalog& catalog) {
  std::map<std::string, BranchStats> saved;
  std::map<std::string, bool> can_open{{"", true}};
  for (const auto& branch : tenant.open_branches())
    can_open[branch->id()] = branch->ingester().problem().empty();
  const std::function<bool(const std::string&)> load = [&](const std::string& id) {
    if (can_open.contains(id)) return can_open.at(id);
    const BranchRecord* record = catalog.with_id(id);
    auto stats = record && load(record->base_id()) ? load_stats(tenant, id) : std::nullopt;
    if (stats) saved[id] = std::move(*stats);
    return can_open[id] = saved.contains(id);
  };
  for (const BranchRecord& each : catalog.record().branches()) load(each.id());
  return saved;
}

}  // namespace varve::tenant
