#include "sidecar/daemon/doctor.h"

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {

bool doctor(const std::vector<std::string>& overrides, bool json) {
  constexpr std::array kLevelNames{"ok", "warning", "failure"};
  auto shown = on_terminal().activity("Checking");
  const daemon::Checkup checkup = daemon::examine_host(overrides);
  shown.reset();
  Json all = Json::array();
  for (const auto& [level, check, fact, remedy] : checkup.findings) {
    const char* const name = kLevelNames.at(static_cast<size_t>(level));
    all.push_back(
        {{"check", check}, {"status", name}, {"detail", fact}, {"remedy", or_null(remedy)}});
    if (json) continue;
    fmt::print("{:8} {:14} {}\n", name, check, printable(fact));
    if (!remedy.empty()) fmt::print("{:23} {}\n", "", remedy);
  }
  if (json) fmt::print("{}\n", dump(all));
  return std::ranges::count(checkup.findings, daemon::Checkup::Level::kFailure,
                            &daemon::Checkup::Finding::level) == 0;
}

}  // namespace varve::cli
