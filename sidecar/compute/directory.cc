#include "sidecar/compute/directory.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/error.h"
#include "common/home.h"
#include "common/settings.h"
#include "sidecar/remote/http.h"

namespace varve::compute {
namespace {

constexpr const char* kManaged = "data";
constexpr const char* kUsedFile = "used";

}  // namespace

fs::path branch_folder(const BranchRef& ref) {
  return home_directory() / kComputesFolder / ref.tenant / ref.branch;
}

PlainFile lock_branch(const BranchRef& ref) {
  make_private_directories(branch_folder(ref));
  PlainFile lock(branch_folder(ref) / "lock", O_RDONLY | O_CREAT);
  if (::flock(lock.fd(), LOCK_EX) != 0) throw Error::system("could not lock {}", ref.text());
  return lock;
}

bool is_supervised(const BranchRef& ref) {
  return fs::exists(branch_folder(ref) / kSupervisedMark);
}

bool has_network(const BranchRef& ref) {
  return is_supervised(ref) && fs::exists(branch_folder(ref) / kNetworkMark);
}

fs::path socket_directory() {
  fs::path preferred = home_directory() / "sockets";
  if ((preferred / ".s.PGSQL.65535").native().size() >= sizeof(sockaddr_un::sun_path))
    return "/tmp";
  make_private_directories(preferred);
  return preferred;
}

std::string user_name() {
  const passwd* user = ::getpwuid(::geteuid());
  if (user == nullptr) throw Error(Code::kRefused, "user id {} has no name", ::geteuid());
  return user->pw_name;
}

std::string RunningServer::url(const std::string& database) const {
  return fmt::format("postgresql://{}@{}:{}/{}", remote::url_encoded(user_name()),
                     remote::url_encoded(host), port, remote::url_encoded(database));
}

ComputeDirectory ComputeDirectory::managed(const BranchRef& ref) {
  return ComputeDirectory(branch_folder(ref) / kManaged);
}

ComputeDirectory ComputeDirectory::of_replica(const BranchRef& ref, const std::string& pgdata) {
  return ComputeDirectory(pgdata.empty() ? branch_folder(ref) / "replica" : fs::path(pgdata));
}

std::optional<ComputeDirectory> ComputeDirectory::last_used(const BranchRef& ref) {
  const auto all = all_used(ref, false);
  return all.empty() ? std::nullopt : std::optional(all.back());
}

// The list is our home's path, then the directories, with the last used last. A copy of the home
// must not find the original's servers, so elsewhere only its own directory counts.
std::vector<ComputeDirectory> ComputeDirectory::all_used(const BranchRef& ref,
                                                         bool keep_superseded) {
  const std::string text = read_file(branch_folder(ref) / kUsedFile).value_or("");
  const std::vector<std::string> lines = absl::StrSplit(text, '\0', absl::SkipEmpty());
  std::vector<ComputeDirectory> found;
  for (size_t i = 1; i < lines.size(); ++i) {
    if (lines[i] != kManaged && lines[0] != fs::canonical(home_directory())) continue;
    const ComputeDirectory directory(branch_folder(ref) / lines[i]);
    if (directory.branch() == ref && !directory.is_replica()) {
      found.push_back(directory);
    } else if (i + 1 == lines.size() && !keep_superseded) {
      return {};
    }
  }
  return found;
}

void ComputeDirectory::remember_for(const BranchRef& ref) const {
  make_private_directories(branch_folder(ref));
  std::string text = fs::canonical(home_directory());
  const auto add = [&](const fs::path& path) {
    (text += '\0') += path == managed(ref).path() ? fs::path(kManaged) : path;
  };
  for (const ComputeDirectory& earlier : all_used(ref, true)) {
    if (earlier.path() != path_) add(earlier.path());
  }
  add(path_);
  replace_file_durably(branch_folder(ref) / kUsedFile, text);
}

std::optional<BranchRef> ComputeDirectory::branch() const {
  const auto claim = ClaimFile::load(path_, is_replica() ? kReplicaFile : kClaimFile);
  return claim ? std::optional(claim->ref) : std::nullopt;
}

bool ComputeDirectory::is_replica() const { return fs::exists(path_ / kReplicaFile); }

bool ComputeDirectory::is_plain() const {
  return fs::exists(path_ / kControlFile) && !fs::exists(path_ / kClaimFile) && !is_replica() &&
         !is_blank();
}

bool ComputeDirectory::has_left(const BranchRef& ref) const {
  return is_plain() || (fs::exists(path_ / kSourceSettingsFile) && !is_blank() && branch() != ref);
}

void ComputeDirectory::require_branch(const BranchRef& ref) const {
  const auto owner = branch();
  if (owner == ref) return;
  if (owner) {
    throw Error(Code::kRefused, "\"{}\" belongs to {}, not to {}", path_.native(), owner->text(),
                ref.text());
  }
  throw Error(Code::kRefused, "\"{}\" is not empty, and is not a varve compute's directory",
              path_.native());
}

std::vector<std::string> ComputeDirectory::pid_file() const {
  const std::string text = read_file(path_ / "postmaster.pid", 16 << 10).value_or("");
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  lines.resize(kStateLine + 1);
  return lines;
}

std::optional<RunningServer> ComputeDirectory::server() const {
  const auto lines = pid_file();
  RunningServer server{.directory = path_};
  // The file outlives a crash, and its pid may be another process's by now.
  std::error_code ignored;
  if (!absl::SimpleAtoi(lines[kPidLine], &server.pid) ||
      !fs::equivalent(fmt::format("/proc/{}/cwd", server.pid), path_, ignored)) {
    return std::nullopt;
  }
  server.ready =
      absl::SimpleAtoi(lines[kPortLine], &server.port) && lines[kStateLine].starts_with("ready");
  server.is_stopping = lines[kStateLine].starts_with("stopping");
  server.host =
      lines[kSocketDirectoryLine].empty() ? lines[kAddressLine] : lines[kSocketDirectoryLine];
  if (server.host == "*") server.host = "localhost";
  return server;
}

bool ComputeDirectory::is_blank() const {
  return !fs::exists(path_) || fs::is_empty(path_) || fs::exists(path_ / kUnrecoveredMark);
}

void ComputeDirectory::clear() const {
  make_private_directories(path_);
  fs::permissions(path_, fs::perms::owner_all);
  // Our own folder goes last, so that an interruption leaves the directory blank.
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (entry.path().filename() != kComputeFolder) fs::remove_all(entry);
  }
  fs::remove_all(path_ / kComputeFolder);
}

std::optional<RunningServer> find_server(const BranchRef& ref) {
  const auto directory = ComputeDirectory::last_used(ref);
  auto server = directory ? directory->server() : std::nullopt;
  // A confined server could name another's socket as its own.
  if (const auto sockets =
          server ? read_file(branch_folder(ref) / kSupervisedMark) : std::nullopt) {
    server->host = *sockets;
    server->port = kSupervisedPort;
  }
  return server;
}

}  // namespace varve::compute
