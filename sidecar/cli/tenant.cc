#include <unistd.h>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "common/error.h"
#include "common/spelling.h"
#include "common/text.h"
#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/compute/installation.h"
#include "sidecar/daemon/config.h"

namespace varve::cli {
namespace {

void add_setting(v1::SetTenantRequest& request, const std::string& name, const std::string& value) {
  const bool is_none = value == "none" || value == "off";
  const auto count = [&] {
    if (uint32_t number = 0; is_none || absl::SimpleAtoi(value, &number)) return number;
    throw Error(Code::kInvalid, "{}: \"{}\" is not a whole number", name, value);
  };
  const auto size = [&](std::string_view text) { return is_none ? 0 : daemon::parse_size(text); };
  if (name == "retention") return request.set_retention_seconds(parse_retention(value).count());
  if (name == "weight") return request.set_weight(count());
  if (name == "max_iops") return request.set_max_iops(count());
  if (name == "max_bandwidth")
    return request.set_max_bytes_per_second(
        size(value.substr(0, value.ends_with("/s") ? value.size() - 2 : value.size())));
  if (name == "quota") return request.set_quota_bytes(size(value));
  if (name == "pg_config") {
    const compute::Installation postgres = compute::find_installation(value);
    request.set_pg_bindir(postgres.bindir);
    return request.set_pg_major(postgres.major);
  }
  throw Error(Code::kInvalid, "a tenant has no setting \"{}\"", name)
      .with_hint(spelling_hint(name, tenant_setting_names()));
}

std::string limits_text(const v1::TenantInfo& tenant) {
  std::vector<std::string> limits;
  if (tenant.weight() > 1) limits.push_back(fmt::format("weight {}", tenant.weight()));
  if (tenant.max_iops() != 0) limits.push_back(fmt::format("{} IOPS", tenant.max_iops()));
  if (tenant.max_bytes_per_second() != 0)
    limits.push_back(pretty_size(tenant.max_bytes_per_second()) + "/s");
  if (tenant.quota_bytes() != 0) limits.push_back("quota " + pretty_size(tenant.quota_bytes()));
  return absl::StrJoin(limits, ", ");
}

// Says what a shorter retention lets go, and at a terminal asks first.
void announce_discarded_history(const Client& client, const v1::SetTenantRequest& request,
                                bool confirmed) {
  const auto retention = std::chrono::seconds(request.retention_seconds());
  const auto tenants = client.call(&Client::Stub::ListTenants, v1::ListTenantsRequest()).tenants();
  const auto tenant = std::ranges::find(tenants, request.tenant(), &v1::TenantInfo::name);
  if (tenant == tenants.end() || request.retention_seconds() >= tenant->retention_seconds()) return;
  const Time cutoff = now() - retention;
  Time oldest = cutoff;
  for (const v1::BranchInfo& branch : client.branches(request.tenant()))
    oldest = std::min(oldest, time_from_us(branch.start_time_us()));
  if (oldest == cutoff) return;
  fmt::print(stderr, "This discards the history of {} from {} to {}.\n", request.tenant(),
             short_time(oldest), short_time(cutoff));
  if (!confirmed && ::isatty(STDIN_FILENO) != 0) confirm();
}

void echo_settings(const v1::SetTenantRequest& request) {
  const auto echo = [&](const char* name, bool is_set, bool is_any, const std::string& text) {
    if (is_set)
      fmt::print(stderr, "{}: {} is {}.\n", request.tenant(), name, is_any ? text : "none");
  };
  const auto retention = std::chrono::seconds(request.retention_seconds());
  echo("retention", request.has_retention_seconds(), true, format_duration(retention));
  echo("weight", request.has_weight(), request.weight(), std::to_string(request.weight()));
  echo("max_iops", request.has_max_iops(), request.max_iops(), std::to_string(request.max_iops()));
  echo("max_bandwidth", request.has_max_bytes_per_second(), request.max_bytes_per_second(),
       pretty_size(request.max_bytes_per_second()) + "/s");
  echo("PostgreSQL", !request.pg_bindir().empty(), true, "in " + request.pg_bindir());
  echo("quota", request.has_quota_bytes(), request.quota_bytes(),
       pretty_size(request.quota_bytes()));
}

}  // namespace

void list_tenants(bool json) {
  const auto response = Client().call(&Client::Stub::ListTenants, v1::ListTenantsRequest());
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows{{"TENANT", "PG", "BRANCHES", "RETENTION", "LIMITS"}};
  for (const auto& tenant : response.tenants()) {
    const std::string retention = format_duration(std::chrono::seconds(tenant.retention_seconds()));
    list.push_back(to_json(tenant));
    rows.push_back({tenant.name(), std::to_string(tenant.pg_major()),
                    std::to_string(tenant.branches()), retention, limits_text(tenant),
                    tenant.problem()});
  }
  if (json) return fmt::print("{}\n", dump(list));
  print_table(rows);
}

std::vector<std::string> tenant_setting_names() {
  return {"retention", "weight", "max_iops", "max_bandwidth", "quota", "pg_config"};
}

void set_tenant(const std::string& tenant, const std::vector<std::string>& settings,
                bool confirmed) {
  auto request = request_for<v1::SetTenantRequest>(tenant);
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    add_setting(request, setting.substr(0, equals), setting.substr(equals + 1));
  }
  const Client client;
  if (request.has_retention_seconds()) announce_discarded_history(client, request, confirmed);
  client.call(&Client::Stub::SetTenant, request);
  echo_settings(request);
}

void load_tenant(const std::string& tenant, bool take_over, bool unencrypted,
                 const std::string& pg_config) {
  auto request = request_for<v1::LoadTenantRequest>(tenant);
  request.set_take_over(take_over);
  request.set_unencrypted(unencrypted);
  if (!pg_config.empty()) {
    const compute::Installation postgres = compute::find_installation(pg_config);
    request.set_pg_bindir(postgres.bindir);
    request.set_pg_major(postgres.major);
  }
  Client().call(&Client::Stub::LoadTenant, request);
}

}  // namespace varve::cli
