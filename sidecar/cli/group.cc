// "varve group".
#include <absl/strings/str_join.h>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/grammar.h"

namespace varve::cli {
namespace {

std::string state_of(const v1::GroupStatus::Member& member) {
  if (!member.up()) return "down";
  return member.draining() ? "drained" : "up";
}

void show_group(bool json) {
  const auto group = Client().call(&Client::Stub::GetGroup, v1::GetGroupRequest());
  if (json) return fmt::print("{}\n", dump(to_json(group)));
  std::vector<std::vector<std::string>> rows{{"MEMBER", "ADDRESS", "STATE", "PRIMARY OF"}};
  for (const v1::GroupStatus::Member& member : group.members()) {
    const auto count =
        std::ranges::count(group.tenants(), member.name(), &v1::GroupStatus::Tenant::primary);
    rows.push_back({member.name(), member.address(), state_of(member), std::to_string(count)});
  }
  print_table(rows);
  rows = {{"TENANT", "PRIMARY", "TERM", "IN SYNC"}};
  for (const v1::GroupStatus::Tenant& tenant : group.tenants()) {
    rows.push_back({tenant.name(), tenant.primary(), std::to_string(tenant.term()),
                    absl::StrJoin(tenant.in_sync(), ", ")});
  }
  if (!group.tenants().empty()) {
    fmt::print("\n");
    print_table(rows);
  }
  print_group_problems(group);
}

void add_member_command(CLI::App& group, Arguments& arguments, const char* name, const char* help,
                        decltype(&Client::Stub::DrainMember) method) {
  CLI::App* command = group.add_subcommand(name, help);
  command->add_option("NAME", arguments.member, "The member's")->required();
  command->callback([&arguments, method] {
    v1::MemberRequest request;
    request.set_name(arguments.member);
    const Client client = connect();
    client.notice("{}", client.call(method, request).warning());
  });
}

}  // namespace

void print_group_problems(const v1::GroupStatus& group) {
  if (!group.etcd_problem().empty()) fmt::print("\nProblem: {}\n", printable(group.etcd_problem()));
  for (const v1::GroupStatus::Member& member : group.members()) {
    if (!member.up()) fmt::print("\nProblem: {}\n", member.problem());
  }
  for (const v1::GroupStatus::Tenant& tenant : group.tenants()) {
    if (!tenant.problem().empty())
      fmt::print("\nProblem in {}: {}\n", tenant.name(), tenant.problem());
  }
}

void add_group_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& group =
      *app.add_subcommand("group", "Manage a group of sidecars")->require_subcommand(1);
  CLI::App* command = group.add_subcommand("status", "Show the members, and where each tenant is");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] { show_group(arguments.json); });

  command = group.add_subcommand("switchover", "Make another member a tenant's primary");
  add_tenant(command, arguments)->required();
  command->add_option("--to", arguments.member, "By default the one with the fewest tenants")
      ->type_name("NAME");
  command->callback([&] {
    auto request = request_for<v1::SwitchOverRequest>(arguments.tenant);
    request.set_to(arguments.member);
    const Client client = connect();
    client.notice("The primary of {} is {}.", arguments.tenant,
                  client.call(&Client::Stub::SwitchOver, request).primary());
  });

  add_member_command(group, arguments, "drain", "Move all off a member, until it is next started",
                     &Client::Stub::DrainMember);
  add_member_command(group, arguments, "remove", "Drain a member, and forget it",
                     &Client::Stub::RemoveMember);
}

}  // namespace varve::cli
