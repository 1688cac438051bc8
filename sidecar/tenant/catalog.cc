#include "sidecar/tenant/catalog.h"

#include <algorithm>

#include "common/branch_ref.h"
#include "common/error.h"
#include "common/posix.h"

namespace varve::tenant {
namespace {

constexpr std::chrono::days kDefaultRetention{7};
// Each change writes the whole catalog.
constexpr int kMaxBranches = 10000;

std::vector<store::LsnRange> unite(std::vector<store::LsnRange> ranges) {
  std::ranges::sort(ranges, {}, &store::LsnRange::first);
  std::vector<store::LsnRange> united;
  for (const store::LsnRange& range : ranges) {
    if (united.empty() || united.back().last < range.first) {
      united.push_back(range);
    } else {
      united.back().last = std::max(united.back().last, range.last);
    }
  }
  return united;
}

}  // namespace

Catalog Catalog::of_root(const std::string& id, Lsn start, Lsn horizon) {
  BranchRecord root;
  root.set_id(id);
  root.set_name(std::string(kMainBranch));
  root.set_start_lsn(start.value);
  root.set_created_us(to_us(now()));
  root.set_horizon_lsn(horizon.value);
  // Rounded down, for those who note times in whole seconds.
  root.set_horizon_us(to_us(std::chrono::floor<std::chrono::seconds>(now())));
  Catalog catalog({});
  catalog.set_retention(kDefaultRetention);
  catalog.add(root);
  return catalog;
}

const BranchRecord* Catalog::named(const std::string& name) const {
  const auto found = std::ranges::find(record_.branches(), name, &BranchRecord::name);
  return name.empty() || found == record_.branches().end() ? nullptr : &*found;
}

const BranchRecord* Catalog::with_id(const std::string& id) const {
  const auto found = std::ranges::find(record_.branches(), id, &BranchRecord::id);
  return found == record_.branches().end() ? nullptr : &*found;
}

BranchRecord& Catalog::edit(const std::string& id) {
  const BranchRecord* found = with_id(id);
  ensure(found != nullptr, "a branch that is edited exists");
  return const_cast<BranchRecord&>(*found);
}

std::vector<std::string> Catalog::children(const std::string& id) const {
  std::vector<std::string> names;
  for (const BranchRecord& each : record_.branches()) {
    if (each.parent_id() == id && is_listed(each)) names.push_back(each.name());
  }
  return names;
}

Lsn Catalog::fork_of(const std::string& id, Lsn lsn, const std::string& other_id,
                     Lsn other_lsn) const {
  std::map<std::string, Lsn> reach;
  for (const BranchRecord* each = with_id(id); each != nullptr; each = with_id(each->base_id())) {
    reach[each->id()] = lsn;
    lsn = std::min(lsn, Lsn{each->start_lsn()});
  }
  for (const BranchRecord* each = with_id(other_id); each != nullptr;
       each = with_id(each->base_id())) {
    if (reach.contains(each->id())) return std::min(reach[each->id()], other_lsn);
    other_lsn = std::min(other_lsn, Lsn{each->start_lsn()});
  }
  throw Error(Code::kNotFound, "the branch has been deleted");
}

BranchRecord Catalog::sprout(const BranchRecord& base, Lsn fork) {
  BranchRecord branch;
  branch.set_id(random_id());
  branch.set_base_id(base.id());
  branch.set_parent_id(base.id());
  branch.set_start_lsn(fork.value);
  branch.set_created_us(to_us(now()));
  branch.set_horizon_lsn(base.horizon_lsn());
  branch.set_horizon_us(base.horizon_us());
  branch.set_horizon_xid(base.horizon_xid());
  branch.set_wal_floor_lsn(base.wal_floor_lsn());
  // It has nothing yet that GC could take.
  BranchRecord::Collected& collected = *branch.mutable_collected();
  collected.set_at_us(branch.created_us());
  collected.set_head_lsn(fork.value);
  collected.set_next_commit_us(1);
  collected.set_thorough(true);
  for (const auto& minor : base.minors()) {
    if (minor.from_lsn() < fork.value) *branch.add_minors() = minor;
  }
  // A skeleton can be uploaded with no new WAL.
  for (const auto& guest : base.guests()) {
    if (guest.from_lsn() <= fork.value) *branch.add_guests() = guest;
  }
  return branch;
}

void Catalog::require_room() const {
  if (record_.branches_size() >= kMaxBranches)
    throw Error(Code::kRefused, "a tenant has at most {} branches", kMaxBranches);
}

void Catalog::forget(const std::string& id) {
  auto& branches = *record_.mutable_branches();
  branches.erase(std::ranges::find(branches, id, &BranchRecord::id));
}

void Catalog::succeed(const std::string& old_id, BranchRecord heir) {
  for (BranchRecord& each : *record_.mutable_branches()) {
    if (each.parent_id() == old_id) each.set_parent_id(heir.id());
  }
  BranchRecord& old = edit(old_id);
  heir.set_name(old.name());
  heir.set_parent_id(old.parent_id());
  heir.set_expires_us(old.expires_us());
  if (heir.masking_script().empty()) {
    heir.set_masking_script(old.masking_script());
    heir.set_masking_database(old.masking_database());
    heir.set_masking_token_id(old.masking_token_id());
    heir.set_masking_columns(old.masking_columns());
  }
  heir.mutable_logins()->Swap(old.mutable_logins());
  for (BranchRecord::Login& login : *heir.mutable_logins()) login.set_is_made(false);
  old.clear_name();
  old.set_parent_id(heir.id());
  add(std::move(heir));
}

void Catalog::remove(const std::string& id) {
  edit(id).clear_name();
  const Retained needed = retained();
  auto& branches = *record_.mutable_branches();
  branches.erase(
      std::remove_if(branches.begin(), branches.end(),
                     [&](const BranchRecord& each) { return !needed.contains(each.id()); }),
      branches.end());
}

Catalog::Retained Catalog::retained() const {
  std::map<std::string_view, const BranchRecord*> by_id;
  for (const BranchRecord& each : record_.branches()) by_id[each.id()] = &each;

  Retained ranges;
  for (const BranchRecord& reader : record_.branches()) {
    if (reader.name().empty()) continue;
    // Whatever the reader's horizon, its own history builds on the state at each fork.
    Lsn last = Lsn::max();
    for (const BranchRecord* each = &reader;; each = by_id.at(each->base_id())) {
      ranges[each->id()].push_back({std::min(Lsn{reader.horizon_lsn()}, last), last});
      if (each->base_id().empty()) break;
      last = std::min(last, Lsn{each->start_lsn()});
    }
  }
  for (auto& [id, list] : ranges) list = unite(std::move(list));
  return ranges;
}

}  // namespace varve::tenant
