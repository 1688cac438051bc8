#include "sidecar/cli/provision.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include "common/claim_file.h"
#include "proto/convert.h"
#include "sidecar/cli/inheritance.h"
#include "sidecar/tenant/skeletons.h"

namespace varve::cli {
namespace {

constexpr std::string_view kDefaultAccess =
    "local all all peer\n"
    "local replication all peer\n"
    "host all all 127.0.0.1/32 scram-sha-256\n"
    "host all all ::1/128 scram-sha-256\n";

std::string quote_setting(const std::string& value) {
  return fmt::format("'{}'", absl::StrReplaceAll(value, {{"'", "''"}, {"\\", "\\\\"}}));
}

// First in the file, so that whatever the user sets there wins.
void include_our_settings(const fs::path& directory) {
  const std::string line = fmt::format("include_if_exists = '{}'\n", kComputeSettingsFile);
  const std::string settings = read_file(directory / "postgresql.conf").value_or("");
  if (settings.find(line) != std::string::npos) return;
  replace_file_durably(directory / "postgresql.conf", line + settings);
}

// A compute's socket is not where the cluster's was, so those whom it trusted may be others now.
void remove_trust(const fs::path& directory) {
  const fs::path path = directory / "pg_hba.conf";
  std::string rules;
  const std::string original = read_file(path).value_or(std::string(kDefaultAccess));
  for (const auto text : absl::StrSplit(original, '\n')) {
    std::string line(text);
    const std::string rule = line.substr(0, line.find('#'));
    const std::vector<std::string> words =
        absl::StrSplit(rule, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.size() >= 4 && words.back() == "trust") {
      line.replace(rule.rfind("trust"), 5, words[0] == "local" ? "peer" : "scram-sha-256");
    }
    rules += line + '\n';
  }
  rules.pop_back();
  write_file(path, rules);
}

// Says whether the skeleton is an ancestor's.
bool write_pieces(const Client& client, const BranchRef& ref, const fs::path& directory) {
  v1::GetSkeletonRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  bool inherited = false;
  client.read(&Client::Stub::GetSkeleton, request, [&](const v1::SkeletonPieces& message) {
    inherited = message.inherited();
    for (const auto& piece : message.pieces()) {
      tenant::check_skeleton_path(piece.path());
      const fs::path path = directory / piece.path();
      make_private_directories(piece.directory() ? path : path.parent_path());
      if (piece.directory()) continue;
      const PlainFile file(path, O_WRONLY | O_CREAT);
      file.write(file.size(), piece.data());
    }
  });
  return inherited;
}

// The user may have mended these, and a skeleton would bring the fault back.
std::map<fs::path, std::string> settings_of_failed_start(const ComputeDirectory& directory,
                                                         const BranchRef& ref) {
  std::map<fs::path, std::string> files;
  if (!directory.is_blank() || directory.branch() != ref) return files;
  for (const auto& entry : fs::directory_iterator(directory.path())) {
    if (entry.path().extension() == ".conf") files[entry] = read_file(entry).value_or("");
  }
  return files;
}

}  // namespace

bool lay_skeleton(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                  bool take_over) {
  // Find out now if the directory cannot be made, before another one is superseded for it.
  make_private_directories(directory.path());
  fs::permissions(directory.path(), fs::perms::owner_all);

  const ClaimFile claim{ref, random_id()};
  v1::ClaimRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  request.set_token(claim.token);
  request.set_take_over(take_over);
  client.call(&Client::Stub::Claim, request);

  const auto edited = settings_of_failed_start(directory, ref);
  directory.clear();
  make_private_directories(directory.path() / kComputeFolder);
  replace_file_durably(directory.path() / kUnrecoveredMark, "");
  const bool inherited = write_pieces(client, ref, directory.path());
  for (const auto& [path, contents] : edited) write_file(path, contents);
  if (inherited) disown_files(directory.path());
  remove_trust(directory.path());
  claim.save(directory.path());
  return inherited;
}

void write_settings(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                    int port) {
  replace_file_durably(
      directory.path() / kComputeSettingsFile,
      fmt::format(
          "# \"varve start\" rewrites this file. Put your own settings in postgresql.conf.\n"
          "shared_preload_libraries = 'varve'\n"
          "varve.sidecar = {}\n"
          "varve.branch = '{}'\n"
          "listen_addresses = ''\n"
          "unix_socket_directories = {}\n"
          "port = {}\n"
          "# Only the library knows this name, so Postgres will not start here without it.\n"
          "wal_consistency_checking = '{}'\n",
          quote_setting(client.socket()), ref.text(),
          quote_setting(fmt::format("\"{}\"", socket_directory().native())), port, kLibraryGuard));
  include_our_settings(directory.path());
}

}  // namespace varve::cli
