#include "sidecar/cli/compute_directory.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <pwd.h>
#include <unistd.h>

#include <vector>

#include "common/claim_file.h"
#include "common/error.h"

namespace varve::cli {
namespace {

// The lines of postmaster.pid.
enum PidFileLine { kPid = 0, kPort = 3, kSocketDirectory = 4, kAddress = 5, kState = 7, kLines };

fs::path branch_folder(const BranchRef& ref) {
  return home_directory() / "computes" / ref.tenant / ref.branch;
}

}  // namespace

std::string user_name() {
  const passwd* user = ::getpwuid(::geteuid());
  if (user == nullptr) throw Error(Code::kRefused, "user id {} has no name", ::geteuid());
  return user->pw_name;
}

std::string url_escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_') {
      escaped += c;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

std::string RunningServer::url() const {
  return fmt::format("postgresql://{}@{}:{}/postgres", url_escape(user_name()), url_escape(host),
                     port);
}

ComputeDirectory ComputeDirectory::managed(const BranchRef& ref) {
  return ComputeDirectory(branch_folder(ref) / "data");
}

std::optional<ComputeDirectory> ComputeDirectory::last_used(const BranchRef& ref) {
  const auto path = read_file(branch_folder(ref) / "last-used");
  if (!path) return std::nullopt;
  const ComputeDirectory directory(*path);
  return directory.branch() == ref ? std::optional(directory) : std::nullopt;
}

void ComputeDirectory::remember_for(const BranchRef& ref) const {
  make_private_directories(branch_folder(ref));
  replace_file_durably(branch_folder(ref) / "last-used", path_.native());
}

std::optional<BranchRef> ComputeDirectory::branch() const {
  const auto claim = ClaimFile::load(path_);
  return claim ? std::optional(claim->ref) : std::nullopt;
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

std::optional<RunningServer> ComputeDirectory::server() const {
  const auto text = read_file(path_ / "postmaster.pid");
  if (!text) return std::nullopt;
  std::vector<std::string> lines = absl::StrSplit(*text, '\n');
  lines.resize(kLines);
  RunningServer server;
  // The file outlives a crash, and its pid may be another process's by now.
  std::error_code ignored;
  if (!absl::SimpleAtoi(lines[kPid], &server.pid) ||
      !fs::equivalent(fmt::format("/proc/{}/cwd", server.pid), path_, ignored)) {
    return std::nullopt;
  }
  server.ready = absl::SimpleAtoi(lines[kPort], &server.port) && lines[kState].starts_with("ready");
  server.host = lines[kSocketDirectory].empty() ? lines[kAddress] : lines[kSocketDirectory];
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
  return directory ? directory->server() : std::nullopt;
}

}  // namespace varve::cli
