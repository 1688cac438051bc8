#include <absl/strings/str_join.h>

#include "common/error.h"
#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

v1::VerifyResponse verify_one(const Client& client, const std::string& tenant, bool dry_run) {
  const auto shown = on_terminal().activity("Verifying");
  auto request = request_for<v1::VerifyRequest>(tenant);
  request.set_dry_run(dry_run);
  try {
    return client.call(&Client::Stub::Verify, request);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged && error.code() != Code::kRefused) throw;
    v1::VerifyResponse unopened;
    unopened.add_findings()->set_problem(error.what());
    unopened.mutable_findings(0)->set_remedy(error.hint());
    return unopened;
  }
}

Json report_json(const std::string& tenant, const v1::VerifyResponse& report) {
  Json findings = Json::array();
  for (const auto& each : report.findings()) {
    findings.push_back({{"problem", each.problem()},
                        {"branches", std::vector(each.branches().begin(), each.branches().end())},
                        {"from_lsn", lsn_text(each.from_lsn())},
                        {"from_time", time_json(each.from_us())},
                        {"mended", each.mended()},
                        {"remedy", or_null(each.remedy())}});
  }
  return {{"tenant", tenant},
          {"files", report.files()},
          {"pages", report.pages()},
          {"findings", findings}};
}

void print_report(const std::string& tenant, const v1::VerifyResponse& report) {
  fmt::print("{}: {} files and {} sampled pages, {}\n", tenant, report.files(), report.pages(),
             report.findings().empty() ? "all sound." : "with these faults:");
  for (const auto& each : report.findings()) {
    fmt::print("  {}\n", printable(each.problem()));
    if (!each.branches().empty()) {
      fmt::print("    Affects {}", absl::StrJoin(each.branches(), ", "));
      if (each.from_lsn() != 0) fmt::print(" from {}", Lsn{each.from_lsn()});
      if (each.from_us() != 0) fmt::print(" (after {})", short_time(time_from_us(each.from_us())));
      fmt::print(".\n");
    }
    if (!each.remedy().empty()) fmt::print("    {}\n", each.remedy());
  }
}

}  // namespace

bool verify(const std::string& tenant, bool dry_run, bool json) {
  const Client client;
  bool is_sound = true;
  Json all = Json::array();
  for (const std::string& name : client.tenants_meant_by(tenant)) {
    const v1::VerifyResponse report = verify_one(client, name, dry_run);
    for (const auto& each : report.findings()) is_sound &= each.mended();
    all.push_back(report_json(name, report));
    if (!json) print_report(name, report);
  }
  if (json) fmt::print("{}\n", dump(all));
  return is_sound;
}

}  // namespace varve::cli
