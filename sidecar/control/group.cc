// The operations on a group of sidecars.
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

group::Group& group_of(const Caller& caller) {
  caller.require_admin();
  if (caller.parts().group != nullptr) return *caller.parts().group;
  throw Error(Code::kRefused, "this sidecar is not in a group")
      .with_hint("Set group.etcd and group.name. docs/manual/groups.md has the steps.");
}

void describe_assignment(const group::Group& group, const group::View& view,
                         const group::Assignment& assignment, v1::GroupStatus::Tenant& out) {
  out.set_primary(group::name_in(assignment.primary()));
  out.set_term(assignment.term());
  for (const std::string& id : assignment.in_sync()) {
    if (view.member(id) == nullptr) continue;
    out.add_in_sync(group::name_in(id));
    out.set_copies(out.copies() + (group.peers().is_up(id) ? 1 : 0));
  }
  if (out.in_sync().empty()) {
    out.set_problem("every copy of its last commits is lost, and the bucket has the rest");
  } else if (!group.peers().is_up(assignment.primary())) {
    out.set_problem("its primary is down");
  } else if (out.copies() < 2) {
    out.set_problem("it has one copy, and its commits wait for a second");
  }
}

v1::Done done_with(const std::string& warning) {
  v1::Done done;
  done.set_warning(warning);
  return done;
}

}  // namespace

v1::GroupStatus describe_group(const group::Group& group) {
  const group::Coordinator::Reading reading = group.reading();
  v1::GroupStatus status;
  status.set_self(group::name_in(group.self()));
  status.set_etcd_problem(reading.problem);
  status.set_etcd_is_plain(group.has_plain_etcd());
  std::map<std::string, v1::GroupStatus::Tenant> tenants;
  for (const auto& [name, tenant] : reading.view->tenants)
    describe_assignment(group, *reading.view, tenant.record, tenants[name]);
  for (const auto& [name, stored] : reading.view->members) {
    v1::GroupStatus::Member& member = *status.add_members();
    member.set_name(name);
    member.set_address(stored.record.address());
    member.set_draining(stored.record.is_draining());
    member.set_problem(group.peers().problem(stored.record.id()));
    member.set_up(member.problem().empty());
    for (const auto& [tenant, why] : group.problems_of(stored.record.id()))
      tenants[tenant].set_problem(fmt::format("on {}: {}", name, why));
  }
  for (auto& [name, tenant] : tenants) {
    tenant.set_name(name);
    *status.add_tenants() = std::move(tenant);
  }
  return status;
}

v1::ListTenantsResponse unserved_tenants(const Caller& caller,
                                         const v1::ListTenantsResponse& listed) {
  v1::ListTenantsResponse unserved;
  if (caller.parts().group == nullptr) return unserved;
  for (const auto view = caller.parts().group->reading().view; const auto& each : view->tenants) {
    const std::string& name = each.first;
    if (!caller.may_name(name) ||
        std::ranges::count(listed.tenants(), name, &v1::TenantInfo::name) > 0)
      continue;
    v1::TenantInfo& info = *unserved.add_tenants();
    info.set_name(name);
    info.set_problem("it has no primary just now");
  }
  return unserved;
}

v1::FindPrimaryResponse find_primary(const Caller& caller, const v1::FindPrimaryRequest& request) {
  const std::string& tenant = request.branch().tenant();
  if (!tenant.empty() && !caller.may_name(tenant)) throw caller.denied();
  const group::Group* group = caller.parts().group;
  if (group != nullptr && group->others_up().empty() && !group->reading().problem.empty() &&
      tenant.empty())
    throw Error(Code::kUnavailable, "this member is cut off from its group");
  v1::FindPrimaryResponse response;
  if (group != nullptr && group->primary_now(tenant)) return response;
  response.set_is_here(caller.parts().registry.serves(tenant));
  // A single sidecar leads to no other.
  if (response.is_here() || (group == nullptr && !tenant.empty()))
    caller.tenant_of(request.branch());
  return response;
}

v1::GroupStatus get_group(const Caller& caller, const v1::GetGroupRequest&) {
  group::Group& group = group_of(caller);
  group.try_to_refresh();
  return describe_group(group);
}

v1::SwitchOverResponse switch_over(const Caller& caller, const v1::SwitchOverRequest& request) {
  v1::SwitchOverResponse response;
  response.set_primary(group_of(caller).switch_over(request.tenant(), request.to()));
  return response;
}

v1::Done drain_member(const Caller& caller, const v1::MemberRequest& request) {
  return done_with(group_of(caller).drain(request.name(), caller.cancelled()));
}

v1::Done remove_member(const Caller& caller, const v1::MemberRequest& request) {
  return done_with(group_of(caller).remove(request.name(), caller.cancelled()));
}

}  // namespace varve::control
