// Where a sidecar listens.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace varve {

// The socket that an address names. It may be "PATH" or "unix:PATH"; empty is the home's socket.
std::filesystem::path socket_path(std::string_view address);

struct HostAndPort {
  std::string host;
  std::string port;

  // Reads "HOST:PORT" or "[IPv6]:PORT". Empty for anything else.
  static std::optional<HostAndPort> parse(std::string_view text);

  // As a URL has it. A host that means every address becomes "localhost".
  std::string for_url() const;
};

// Of a name or a numeric address.
bool is_loopback(std::string_view host);

// A sidecar's address, checked: HOST:PORT, or else socket_path()'s.
std::string sidecar_address(std::string_view address);

}  // namespace varve
