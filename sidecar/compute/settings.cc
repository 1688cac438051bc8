#include "sidecar/compute/settings.h"
#include <absl/strings/str_replace.h>
#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/settings.h"
#include "sidecar/wal/control_file.h"

namespace varve::compute {
namespace {

std::string include_line() { return setting_line("include_if_exists", kComputeSettingsFile); }

// First in the file, so that whatever the user sets there wins.
void include_our_settings(const fs::path& directory) {
  const std::string line = include_line();
  const std::string settings = read_file(directory / "postgresql.conf").value_or("");
  if (settings.find(line) != std::string::npos) return;
  replace_file_durably(directory / "postgresql.conf", line + settings);
}

std::string credential_settings(const Client& client) {
  return (client.token().empty() ? "" : setting_line("varve.token_file", kTokenFile)) +
         (client.ca_file().empty() ? "" : setting_line("varve.ca_file", client.ca_file()));
}

}  // namespace

void save_token(const Client& client, const ComputeDirectory& directory) {
  if (!client.token().empty())
    replace_file_durably(directory.path() / kTokenFile, client.token() + '\n');
}

std::string branch_settings(const Client& client, const BranchRef& ref) {
  return setting_line("shared_preload_libraries", "varve") +
         setting_line("varve.sidecar", client.addresses()) + credential_settings(client) +
         setting_line("varve.branch", ref.text()) +
         "# Only the library knows this name, so Postgres will not start here without it.\n" +
         setting_line("wal_consistency_checking", kLibraryGuard);
}

std::string wal_size_lines(const fs::path& directory) {
  const auto control =
      wal::ControlFile::parse(read_file(directory / kControlFile).value_or(""),
                              std::stoul(read_file(directory / "PG_VERSION").value_or("0")));
  std::string lines;
  for (const auto& [name, value] : wal_size_settings(control.wal.segment_size))
    lines += setting_line(name, value);
  return lines;
}

void write_settings(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                    int port) {
  replace_file_durably(
      directory.path() / kComputeSettingsFile,
      "# \"varve start\" rewrites this file. Put your own settings in postgresql.conf.\n" +
          setting_line("listen_addresses", "") +
          setting_line("unix_socket_directories",
                       fmt::format("\"{}\"", socket_directory().native())) +
          fmt::format("port = {}\n", port) + wal_size_lines(directory.path()) +
          branch_settings(client, ref));
  save_token(client, directory);
  // They may name a sidecar that the server once moved to.
  for (const char* file : {"postgresql.conf", kAutoSettingsFile})
    change_settings(directory.path() / file, {{"varve.sidecar", std::nullopt},
                                              {"varve.token_file", std::nullopt},
                                              {"varve.ca_file", std::nullopt}});
  include_our_settings(directory.path());
}

void remove_our_settings(const ComputeDirectory& directory) {
  const fs::path path = directory.path() / "postgresql.conf";
  replace_file_durably(path,
                       absl::StrReplaceAll(read_file(path).value_or(""), {{include_line(), ""}}));
}

}  // namespace varve::compute
