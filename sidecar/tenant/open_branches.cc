#include "sidecar/tenant/open_branches.h"

namespace varve::tenant {
namespace {

constexpr std::chrono::minutes kIdleAfter{1};
constexpr size_t kMaxUnheld = 16;

}  // namespace

std::shared_ptr<Branch> OpenBranches::open(const Catalog& catalog, const std::string& id) {
  auto branch = find(id);
  if (!branch) {
    const BranchRecord* record = catalog.with_id(id);
    if (record == nullptr) throw Error(Code::kNotFound, "the branch has been deleted");
    const auto base = record->base_id().empty() ? nullptr : open(catalog, record->base_id());
    make_room();
    if (base) {
      // The tenant is locked meanwhile, so do not wait out a full disk.
      base->ingester().wait_for(Lsn{record->start_lsn()},
                                [&] { return base->ingester().is_stalled(); });
    }
    branch = std::make_shared<Branch>(context_, directory_ / id, *record, base);
  }
  entries_[id] = {branch, Clock::now()};
  return branch;
}

void OpenBranches::make_room() {
  size_t unheld = 0;
  auto oldest = entries_.end();
  for (auto each = entries_.begin(); each != entries_.end(); ++each) {
    if (each->second.is_held()) continue;
    ++unheld;
    if (oldest == entries_.end() || each->second.used_at < oldest->second.used_at) oldest = each;
  }
  if (unheld >= kMaxUnheld) entries_.erase(oldest);
}

std::shared_ptr<Branch> OpenBranches::find(const std::string& id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : found->second.branch;
}

std::vector<std::shared_ptr<Branch>> OpenBranches::all() const {
  std::vector<std::shared_ptr<Branch>> branches;
  branches.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) branches.push_back(entry.branch);
  return branches;
}

std::vector<std::shared_ptr<Branch>> OpenBranches::idle() const {
  std::vector<std::shared_ptr<Branch>> branches;
  for (const auto& [id, entry] : entries_) {
    if (!entry.is_held() && Clock::now() > entry.used_at + kIdleAfter)
      branches.push_back(entry.branch);
  }
  return branches;
}

void OpenBranches::update(const Catalog& catalog) {
  for (const auto& [id, entry] : entries_) {
    const BranchRecord* record = catalog.with_id(id);
    entry.branch->update(record != nullptr ? *record : BranchRecord());
  }
}

void OpenBranches::sweep(const Catalog& catalog) {
  const auto can_close = [&](const auto& each) {
    const auto& [id, entry] = each;
    return !entry.is_held() &&
           (Clock::now() > entry.used_at + kIdleAfter || catalog.with_id(id) == nullptr);
  };
  // Closing a branch lets go of its base.
  while (std::erase_if(entries_, can_close) > 0) {
  }
  std::set<std::string> wanted;
  for (const BranchRecord& each : catalog.record().branches()) wanted.insert(each.id());
  for (const std::string& id : context_.disk.list(directory_)) {
    if (!wanted.contains(id) && !entries_.contains(id)) context_.disk.remove(directory_ / id);
  }
}

}  // namespace varve::tenant
