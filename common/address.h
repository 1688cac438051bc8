// Where a sidecar listens.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace varve {

// The socket that an address names. It may be "PATH" or "unix:PATH"; empty is the home's socket.
std::filesystem::path socket_path(std::string_view address);

struct HostAndPort {
  std::string host;
  std::string port;

  // Reads "HOST:PORT" or "[IPv6]:PORT". Empty for anything else.
  static std::optional<HostAndPort> parse(std::string_view text);

  bool is_every_address() const { return host == "*" || host == "0.0.0.0" || host == "::"; }
  // As a URL has it. A host that means every address becomes "localhost".
  std::string for_url() const;
};

// Of a name or a numeric address.
bool is_loopback(std::string_view host);

inline constexpr size_t kLongestAddressList = 1023;

// A sidecar's address, checked: HOST:PORT, or else socket_path()'s. Or a list of them with commas
// between, which are the members of a group.
std::string sidecar_address(std::string_view address);
// Those in such a list. A path may have commas too.
std::vector<std::string> split_addresses(std::string_view list);

}  // namespace varve
