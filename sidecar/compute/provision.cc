#include "sidecar/compute/provision.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include "common/claim_file.h"
#include "common/settings.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/compute/containment.h"
#include "sidecar/compute/installation.h"
#include "sidecar/compute/settings.h"

namespace varve::compute {
namespace {

// Returns a message without its pieces.
v1::SkeletonPieces write_pieces(const Client& client, const BranchRef& ref,
                                const fs::path& directory, Purpose purpose) {
  auto request = request_for<v1::GetSkeletonRequest>(ref);
  request.set_for_replica(purpose == Purpose::kReplica);
  v1::SkeletonPieces about;
  client.read(&Client::Stub::GetSkeleton, request, [&](const v1::SkeletonPieces& message) {
    about.set_inherited(message.inherited());
    about.set_branch_id(message.branch_id());
    about.set_take_overs(message.take_overs());
    for (const auto& piece : message.pieces()) {
      branch::check_skeleton_path(piece.path());
      const fs::path path = directory / piece.path();
      make_private_directories(piece.directory() ? path : path.parent_path());
      if (piece.directory()) continue;
      const PlainFile file(path, O_WRONLY | O_CREAT);
      file.write(file.size(), piece.data());
    }
  });
  return about;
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

void warn_of_slot(const Client& client, const BranchRef& ref) {
  const v1::BranchStatus branch = client.describe(ref);
  if (!branch.has_source() || branch.source().streaming()) return;
  client.notice(
      "If the source comes back, see that its slot {} is dropped, or it will keep all WAL.",
      branch.source().slot());
}

}  // namespace

void require_trusted_writers(const Client& client, const BranchRef& ref) {
  const std::set<std::string> trusted =
      absl::StrSplit(std::string(environment("VARVE_TRUST")), absl::ByAnyChar(", \t\r\n"));
  std::vector<std::string> others;
  for (const v1::BranchStatus status = client.describe(ref);
       const std::string& token : status.guest_tokens()) {
    if (!trusted.contains(token) && !trusted.contains("*")) others.push_back(token);
  }
  if (others.empty()) return;
  throw Error(Code::kRefused,
              "a guest has written this branch, and its server could run any command as you")
      .with_hint(fmt::format(
          "Run the command with that guest's token. If you trust its holder, set VARVE_TRUST={}.",
          absl::StrJoin(others, ",")));
}

bool lay_files(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
               Purpose purpose) {
  require_trusted_writers(client, ref);
  // Find out now if the directory cannot be made, before another one is superseded for it.
  make_private_directories(directory.path());
  fs::permissions(directory.path(), fs::perms::owner_all);
  const ClaimFile claim{ref, random_id()};
  if (purpose == Purpose::kTakeOver) warn_of_slot(client, ref);
  if (purpose != Purpose::kReplica) {
    auto request = request_for<v1::ClaimRequest>(ref);
    request.set_token(claim.token);
    request.set_take_over(purpose == Purpose::kTakeOver);
    client.call(&Client::Stub::Claim, request);
  }

  directory.clear();
  make_private_directories(directory.path() / kComputeFolder);
  replace_file_durably(directory.path() / kUnrecoveredMark, "");
  save_token(client, directory);
  const v1::SkeletonPieces about = write_pieces(client, ref, directory.path(), purpose);
  require_trusted_writers(client, ref);  // One may have come meanwhile.
  if (purpose == Purpose::kReplica) {
    ClaimFile{.ref = ref, .token = about.branch_id(), .take_overs = about.take_overs()}.save(
        directory.path(), kReplicaFile);
  } else {
    claim.save(directory.path());
  }
  return about.inherited();
}

LaidSkeleton lay_skeleton(const Client& client, const BranchRef& ref,
                          const ComputeDirectory& directory, Purpose purpose) {
  const auto edited = settings_of_failed_start(directory, ref);
  const LaidSkeleton laid{lay_files(client, ref, directory, purpose),
                          fs::exists(directory.path() / kSourceSettingsFile)};
  if (laid.foreign) adopt_source_settings(client, directory.path(), bindir_for(client, ref));
  for (const auto& [path, contents] : edited) write_file(path, contents);
  if (laid.inherited || purpose == Purpose::kReplica) disown_files(directory.path());
  remove_trust(directory.path());
  return laid;
}

}  // namespace varve::compute
