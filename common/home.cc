#include "common/home.h"

#include <pwd.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "common/error.h"
#include "common/posix.h"

namespace varve {
namespace {

constexpr size_t kMaxNameLength = 63;

bool is_alphanumeric(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

}  // namespace

fs::path home_directory() {
  if (const auto given = environment("VARVE_DIR"); !given.empty()) return fs::absolute(given);
  if (::access(kSystemHome, F_OK) == 0) return kSystemHome;
  std::string user_home = environment("HOME");
  if (user_home.empty()) {
    const passwd* user = ::getpwuid(::geteuid());
    if (user == nullptr) throw Error(Code::kInvalid, "neither VARVE_DIR nor HOME is set");
    user_home = user->pw_dir;
  }
  return fs::path(user_home) / ".local/share/varve";
}

void require_own_home() {
  if (home_directory() != kSystemHome || ::access(kSystemHome, W_OK) == 0 || errno != EACCES)
    return;
  throw Error(Code::kDenied, "\"{}\" belongs to the system's sidecar", kSystemHome)
      .with_hint("Run \"sudo -u postgres varve ...\", or set VARVE_DIR for a sidecar of your own.");
}

fs::path socket_path(std::string_view address) {
  if (address.starts_with("unix:")) address.remove_prefix(5);
  if (address.starts_with("///")) address.remove_prefix(2);
  fs::path path = address.empty() ? home_directory() / kSocketName : fs::path(address);
  if (!path.is_absolute()) {
    throw Error(Code::kInvalid, "\"{}\" is not the address of a sidecar", address)
        .with_hint("Give the absolute path of its varve.sock, or HOST:PORT.");
  }
  if (path.native().size() >= sizeof(sockaddr_un::sun_path)) {
    throw Error(Code::kInvalid, "\"{}\" is too long for a socket, whose path is at most {} bytes",
                path.native(), sizeof(sockaddr_un::sun_path) - 1)
        .with_hint("Choose a shorter VARVE_DIR.");
  }
  return path;
}

std::optional<HostAndPort> HostAndPort::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.find('/') != std::string_view::npos ||
      text.size() >= sizeof(sockaddr_un::sun_path))
    return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const std::string_view port = text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return std::nullopt;
  }
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (host.empty() || error != std::errc() || end != port.end() || number == 0) return std::nullopt;
  return HostAndPort{std::string(host), std::string(port)};
}

std::string sidecar_address(std::string_view address) {
  return HostAndPort::parse(address) ? std::string(address) : socket_path(address).native();
}

BranchRef BranchRef::parse(std::string_view text) {
  const size_t slash = text.find('/');
  BranchRef ref{
      std::string(text.substr(0, slash)),
      std::string(slash == std::string_view::npos ? kMainBranch : text.substr(slash + 1))};
  check_name("tenant", ref.tenant);
  check_name("branch", ref.branch);
  return ref;
}

void check_name(std::string_view kind, std::string_view name) {
  const auto allowed = [](char c) {
    return is_alphanumeric(c) || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > kMaxNameLength || !is_alphanumeric(name[0]) ||
      !std::all_of(name.begin(), name.end(), allowed)) {
    throw Error(Code::kInvalid, "\"{}\" is not a valid {} name", name.substr(0, 100), kind)
        .with_hint(fmt::format("A name is a letter or digit, then up to {} letters, digits, "
                               "\"_\", \"-\" or \".\".",
                               kMaxNameLength - 1));
  }
}

}  // namespace varve
