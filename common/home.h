// How users name a sidecar and a branch.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace varve {

inline constexpr const char* kSystemHome = "/var/lib/varve";
inline constexpr std::string_view kSocketName = "varve.sock";
inline constexpr std::string_view kMainBranch = "main";

// VARVE_DIR, else the system service's directory if there is one, else ~/.local/share/varve.
std::filesystem::path home_directory();

// Throws if that is the system service's, and the caller may not use it.
void require_own_home();

// The socket that an address names. It may be "PATH" or "unix:PATH"; empty is the home's socket.
std::filesystem::path socket_path(std::string_view address);

struct HostAndPort {
  std::string host;
  std::string port;

  // Reads "HOST:PORT" or "[IPv6]:PORT". Empty for anything else.
  static std::optional<HostAndPort> parse(std::string_view text);
};

// A sidecar's address, checked: HOST:PORT, or else socket_path()'s.
std::string sidecar_address(std::string_view address);

struct BranchRef {
  std::string tenant;
  std::string branch;

  // Reads "tenant" or "tenant/branch".
  static BranchRef parse(std::string_view text);
  std::string text() const { return tenant + '/' + branch; }
  bool operator==(const BranchRef&) const = default;
};

inline constexpr size_t kMaxMaskingBytes = 1 << 20;

// Throws unless the name is safe as a file name and in a REF. `kind` is "tenant" or "branch".
void check_name(std::string_view kind, std::string_view name);

}  // namespace varve
