// The operations that make, rewind and delete branches.
#include "proto/convert.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

v1::BranchInfo describe(const Caller& caller, const std::string& tenant,
                        const tenant::Catalog& catalog, const std::string& id) {
  v1::BranchInfo info;
  const BranchRecord* branch = catalog.with_id(id);
  if (branch == nullptr) throw Error(Code::kNotFound, "the branch has been deleted");
  info.set_tenant(tenant);
  info.set_name(branch->name());
  info.set_start_time_us(branch->horizon_us());
  info.set_created_us(branch->created_us());
  info.set_expires_us(branch->expires_us());
  info.set_is_protected(branch->is_protected());
  info.set_successor(branch->successor());
  info.set_is_masked(branch->wal_floor_lsn() != 0);
  if (const BranchRecord* parent = catalog.with_id(branch->parent_id())) {
    if (caller.may_use(catalog, parent->name())) info.set_parent(parent->name());
    // A saved head is the base of the branch that was restored from it.
    info.set_fork_lsn(parent->base_id() == id ? parent->start_lsn() : branch->start_lsn());
  }
  return info;
}

v1::BranchInfo describe(const Caller& caller, const tenant::Tenant& tenant, const std::string& id) {
  return describe(caller, tenant.name(), tenant.catalog(), id);
}

// psql runs it as the caller, so a guest's goes only to that guest.
v1::Masking masking_to_run(const Caller& caller, const BranchRecord& branch, bool replaces_script) {
  v1::Masking masking;
  masking.set_database(branch.masking_database());
  masking.set_columns(branch.masking_columns());
  if (!branch.masking_token_id().empty() && branch.masking_token_id() != caller.guest_id()) {
    if (replaces_script) return masking;
    throw Error(Code::kRefused,
                "the masking script of {} came with token {}, and could run anything as you",
                branch.name(), branch.masking_token_id())
        .with_hint("Use that token, or give a script of your own with --run.");
  }
  masking.set_script(branch.masking_script());
  return masking;
}

tenant::NewBranch new_branch(const v1::CreateBranchRequest& request, const std::string& name) {
  return {name, branch_name(request.from()), proto::get_point(request.point()),
          time_from_us(request.expires_us()), request.exact()};
}

// The sidecar's own server for the branch must not hold a rewind up, nor wake in the middle of it.
// `rewind` is told whether it is only to check.
std::string with_server_asleep(const Caller& caller, const BranchRef& ref, bool dry_run,
                               const std::function<std::string(bool dry_run)>& rewind) {
  std::string id = rewind(true);
  if (dry_run) return id;
  const auto paused = caller.parts().pause_server(ref, true);
  return rewind(false);
}

}  // namespace

v1::BranchInfo create_branch(const Caller& caller, const v1::CreateBranchRequest& request) {
  check_name("branch", request.name());
  const Target from(caller, request.from());
  // Its superusers may be guests, of whom it keeps no record.
  if (caller.is_server() && from.tenant().record_of(from->id()).temporary())
    throw Error(Code::kDenied, "a server of the past makes no branches");
  return describe(caller, from.tenant(),
                  from.tenant().create(new_branch(request, request.name()), caller.cancelled()));
}

void hold_temporary_branch(const Caller& caller, const Source<v1::CreateBranchRequest>& receive,
                           const Sink<v1::BranchInfo>& send) {
  v1::CreateBranchRequest request;
  if (!receive(request)) return;
  const auto tenant = caller.tenant_of(request.from());
  const auto info =
      describe(caller, *tenant, tenant->create(new_branch(request, ""), caller.cancelled()));
  try {
    send(info);
    while (receive(request)) {
    }
  } catch (const Error&) {
    // The caller has gone already.
  }
  if (tenant->catalog().named(info.name()) != nullptr) tenant->remove(info.name(), true);
}

v1::BranchInfo publish_branch(const Caller& caller, const v1::PublishBranchRequest& request) {
  const auto tenant = caller.tenant_of(request.temporary());
  if (request.replace()) caller.require_parent_too(tenant->catalog(), request.name());
  const tenant::MaskedBranch masked{branch_name(request.temporary()),
                                    request.name(),
                                    time_from_us(request.expires_us()),
                                    request.masking().script(),
                                    request.masking().database(),
                                    request.masking().columns(),
                                    caller.guest_id(),
                                    request.replace()};
  const auto paused = request.replace() && !tenant->record_named(request.name()).is_protected()
                          ? caller.parts().pause_server({tenant->name(), request.name()}, true)
                          : nullptr;
  return describe(caller, *tenant, tenant->publish_masked(masked, caller.cancelled()));
}

void list_branches(const Caller& caller, const v1::ListBranchesRequest& request,
                   const Sink<v1::BranchInfo>& send) {
  for (const std::string& name :
       request.tenant().empty() ? caller.tenant_names() : std::vector{request.tenant()}) {
    tenant::Catalog catalog({});
    try {
      catalog = caller.tenant(name)->catalog();
    } catch (const Error&) {
      if (!request.tenant().empty()) throw;  // Otherwise GetStatus tells of it.
    }
    for (const auto& branch : catalog.record().branches()) {
      if (!tenant::is_listed(branch) || !caller.may_use(catalog, branch.name())) continue;
      send(describe(caller, name, catalog, branch.id()));
    }
  }
}

void delete_branch(const Caller& caller, const v1::DeleteBranchRequest& request) {
  const auto tenant = caller.tenant_of(request.branch());
  const BranchRef ref{tenant->name(), branch_name(request.branch())};
  require_revocable(caller.parts(), ref);
  const auto paused = request.force() ? nullptr : caller.parts().pause_server(ref, false);
  tenant->remove(ref.branch, request.force());
}

void protect_branch(const Caller& caller, const v1::ProtectBranchRequest& request) {
  caller.whole_tenant(request.branch().tenant())
      ->edit(branch_name(request.branch()),
             [&](BranchRecord& record) { record.set_is_protected(request.is_protected()); });
}

void set_successor(const Caller& caller, const v1::SetSuccessorRequest& request) {
  caller.require_admin();
  if (!request.successor().empty()) check_name("tenant", request.successor());
  const Target branch(caller, request.branch());
  const BranchRef ref{branch.tenant().name(), branch_name(request.branch())};
  const auto paused = caller.parts().pause_server(ref, true);
  if (!request.successor().empty()) {
    branch->acceptor().require_own_writer("be upgraded", "Make a branch of it, and upgrade that.");
    if (branch->acceptor().stays_connected())
      throw Error(Code::kRefused, "{} has a running server", ref.text()).with_hint("Stop it.");
  }
  branch.tenant().edit(ref.branch,
                       [&](BranchRecord& record) { record.set_successor(request.successor()); });
}

v1::BranchInfo set_expiry(const Caller& caller, const v1::SetExpiryRequest& request) {
  const auto tenant = caller.tenant_of(request.branch());
  const std::string name = branch_name(request.branch());
  caller.require_parent_too(tenant->catalog(), name);
  const BranchRecord edited = tenant->edit(name, [&](BranchRecord& record) {
    if (record.parent_id().empty() || record.temporary())
      throw Error(Code::kRefused, "{}/{} cannot expire", tenant->name(), name);
    record.set_expires_us(request.expires_us());
  });
  return describe(caller, *tenant, edited.id());
}

v1::BranchInfo reset_branch(const Caller& caller, const v1::ResetBranchRequest& request) {
  const auto tenant = caller.tenant_of(request.branch());
  caller.require_parent_too(tenant->catalog(), branch_name(request.branch()));
  const BranchRef ref{tenant->name(), branch_name(request.branch())};
  const std::string id = with_server_asleep(
      caller, ref, request.dry_run(), [&](bool dry) { return tenant->reset(ref.branch, dry); });
  const tenant::Catalog catalog = tenant->catalog();
  v1::BranchInfo response = describe(caller, tenant->name(), catalog, id);
  if (const BranchRecord& record = *catalog.with_id(id); !record.masking_script().empty())
    *response.mutable_masking() = masking_to_run(caller, record, request.replaces_script());
  return response;
}

v1::BranchInfo restore_branch(const Caller& caller, const v1::RestoreBranchRequest& request) {
  const auto tenant = caller.tenant_of(request.branch());
  const BranchRef ref{tenant->name(), branch_name(request.branch())};
  const auto restore = [&](bool dry_run) {
    return tenant->restore(ref.branch, proto::get_point(request.point()), dry_run,
                           caller.cancelled());
  };
  return describe(caller, *tenant, with_server_asleep(caller, ref, request.dry_run(), restore));
}

}  // namespace varve::control
