// varve's own files in a compute's directory.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/branch_ref.h"
#include "common/lsn.h"

namespace varve {

// Nothing in this folder goes into a skeleton.
inline constexpr const char* kComputeFolder = "varve";
inline constexpr const char* kCacheFile = "varve/cache";
// Lists of its pages. The first is from a clean stop, and becomes the second at the next start.
inline constexpr const char* kKeptPagesFile = "varve/kept-pages";
inline constexpr const char* kHotPagesFile = "varve/hot-pages";
inline constexpr const char* kTokenFile = "varve/token";
inline constexpr const char* kBootFile = "varve/boot-id";
inline constexpr const char* kComputeSettingsFile = "varve/compute.conf";
// Present from the laying of a skeleton until its first recovery has ended.
inline constexpr const char* kUnrecoveredMark = "varve/unrecovered";

inline constexpr const char* kClaimFile = "varve/claim";
// In the same format. Renaming one to or from the claim is what attaches or detaches a server. They
// stay until the sidecar has been told that it is not attached.
inline constexpr const char* kAttachingFile = "varve/attaching";
inline constexpr const char* kDetachedFile = "varve/detached";
// In the same format, with the branch's id for a token.
inline constexpr const char* kReplicaFile = "varve/replica";

// Postgres alone would recover and write WAL here that the sidecar never sees. To stop it before it
// does, the settings name a resource manager that only the library registers. The name is the
// error message.
inline constexpr const char* kLibraryGuard = "varve_must_be_in_shared_preload_libraries";

// A directory's proof that it is its branch's writer. The token changes at every start, so of two
// copies of a directory only the first to start can go on.
struct ClaimFile {
  BranchRef ref;
  std::string token;
  // Written before the sidecar is asked to accept it, so that no crash can lose the claim.
  std::string next_token;
  // The last that the directory had, and of which branch. A sidecar that has taken the tenant over
  // may know of neither that epoch nor its token.
  Epoch epoch{};
  std::string branch_id;
  // How often the tenant had been taken over when the directory last agreed with a sidecar.
  uint64_t take_overs = 0;

  static std::optional<ClaimFile> load(const std::filesystem::path& data_directory,
                                       const char* file = kClaimFile);
  void save(const std::filesystem::path& data_directory, const char* file = kClaimFile) const;
};

}  // namespace varve
