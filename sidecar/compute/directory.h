// A compute's data directory on this host, and how varve finds it again.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "common/branch_ref.h"
#include "common/posix.h"

namespace varve::compute {

std::string user_name();

inline constexpr const char* kComputesFolder = "computes";
// In a branch's folder, if it was the sidecar that started its primary. It names the socket's
// folder.
inline constexpr const char* kSupervisedMark = "supervised";
// Beside it, if that server was started before the branch had a guest.
inline constexpr const char* kNetworkMark = "networked";
inline constexpr int kSupervisedPort = 5432;

// Where varve keeps what it knows of a branch's servers.
fs::path branch_folder(const BranchRef& ref);
// Makes those who start the same branch take turns.
PlainFile lock_branch(const BranchRef& ref);
bool is_supervised(const BranchRef& ref);
// Whether it has a supervised server that is not confined as a guest's is.
bool has_network(const BranchRef& ref);
fs::path socket_directory();

// The lines of postmaster.pid.
enum PidFileLine {
  kPidLine = 0,
  kPortLine = 3,
  kSocketDirectoryLine,
  kAddressLine,
  kSharedMemoryLine,
  kStateLine
};

struct RunningServer {
  pid_t pid = 0;
  int port = 0;
  std::string host;  // Its socket's directory, or else an address.
  bool ready = false;
  bool is_stopping = false;
  fs::path directory;

  std::string url(const std::string& database = "postgres") const;
};

class ComputeDirectory {
 public:
  explicit ComputeDirectory(const fs::path& path)
      : path_(fs::weakly_canonical(fs::absolute(path))) {}

  // The one that varve keeps for the branch when no --pgdata is given.
  static ComputeDirectory managed(const BranchRef& ref);
  // A replica's: `pgdata`, or else the one that varve keeps.
  static ComputeDirectory of_replica(const BranchRef& ref, const std::string& pgdata = "");
  // The one in which the branch was last started, if it is still the branch's.
  static std::optional<ComputeDirectory> last_used(const BranchRef& ref);
  // All that still exist, oldest first. If the last one used is gone, the rest are superseded.
  static std::vector<ComputeDirectory> all_used(const BranchRef& ref, bool keep_superseded);
  void remember_for(const BranchRef& ref) const;

  const fs::path& path() const { return path_; }
  fs::path log_file() const { return path_ / "postgres.log"; }

  // Empty if this is no compute's directory.
  std::optional<BranchRef> branch() const;
  bool is_replica() const;
  // A cluster that holds its own pages, as after varve.detach(). It may be their only copy.
  bool is_plain() const;
  // That, or one that has since been attached as another tenant.
  bool has_left(const BranchRef& ref) const;
  // Throws unless it is this branch's.
  void require_branch(const BranchRef& ref) const;
  // Lines that are missing are empty.
  std::vector<std::string> pid_file() const;
  std::optional<RunningServer> server() const;
  // Missing, empty, or left by a start that never got as far as a running server.
  bool is_blank() const;
  // Leaves an empty directory that Postgres will accept.
  void clear() const;

 private:
  fs::path path_;
};

// The branch's server on this host.
std::optional<RunningServer> find_server(const BranchRef& ref);

}  // namespace varve::compute
