#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/compute/directory.h"

namespace varve::cli {
namespace {

using Branches = std::vector<v1::BranchInfo>;
using Rows = std::vector<std::vector<std::string>>;

void add_subtree(const Branches& all, const v1::BranchInfo& branch, const std::string& stem,
                 const std::string& indent, Rows& rows) {
  const auto time = [](int64_t us) { return us == 0 ? "" : short_time(time_from_us(us)); };
  const BranchRef ref{branch.tenant(), branch.name()};
  rows.push_back({stem + ref.text(), branch.parent().empty() ? "" : lsn_text(branch.fork_lsn()),
                  time(branch.created_us()),
                  branch.is_protected() ? "protected" : time(branch.expires_us()),
                  compute::find_server(ref) ? "running" : "", branch.is_masked() ? "masked" : ""});
  std::vector<const v1::BranchInfo*> children;
  for (const auto& each : all) {
    if (each.tenant() == branch.tenant() && each.parent() == branch.name())
      children.push_back(&each);
  }
  for (const v1::BranchInfo* child : children) {
    const bool is_last = child == children.back();
    add_subtree(all, *child, indent + (is_last ? "`- " : "|- "), indent + (is_last ? "   " : "|  "),
                rows);
  }
}

}  // namespace

void create_branch(const BranchRef& ref, const Moment& from, const host::BranchOptions& options,
                   const host::UrlOptions& url, bool json) {
  const Client client(on_terminal());
  Json made = to_json(host::create_branch(client, ref, from, options));
  if (!json) return;
  const bool has_url = !url.role.empty() || host::has_router(client, ref);
  made["url"] = has_url ? Json(host::router_url(client, {ref}, url)) : Json();
  fmt::print("{}\n", dump(made));
}

void set_expiry(const BranchRef& ref, std::optional<std::chrono::microseconds> lifetime) {
  const int64_t expires_us = host::set_expiry(Client(), ref, lifetime).expires_us();
  fmt::print(stderr, "{} {}.\n", ref.text(),
             lifetime ? "expires at " + short_time(time_from_us(expires_us)) : "never expires");
}

void list_branches(const std::string& tenant, bool json) {
  const Branches all = Client().branches(tenant);
  if (json) {
    Json list = Json::array();
    for (const auto& each : all) {
      list.push_back(to_json(each));
    }
    return fmt::print("{}\n", dump(list));
  }
  Rows rows{{"BRANCH", "FORKED AT", "CREATED", "EXPIRES", "SERVER", "DATA"}};
  for (const auto& each : all) {
    if (each.parent().empty()) add_subtree(all, each, "", "", rows);
  }
  print_table(rows);
}

void protect_branch(const BranchRef& ref, bool is_protected) {
  auto request = request_for<v1::ProtectBranchRequest>(ref);
  request.set_is_protected(is_protected);
  Client().call(&Client::Stub::ProtectBranch, request);
}

void compact(const BranchRef& ref) {
  const auto shown = on_terminal().activity("Compacting");
  Client().call(&Client::Stub::Compact, request_for<v1::CompactRequest>(ref));
}

}  // namespace varve::cli
