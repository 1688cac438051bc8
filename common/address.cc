#include "common/address.h"

#include <sys/un.h>

#include <charconv>

#include "common/error.h"
#include "common/home.h"
#include "common/posix.h"

namespace varve {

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

std::string HostAndPort::for_url() const {
  if (is_every_address()) return "localhost:" + port;
  return (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' + port;
}

bool is_loopback(std::string_view host) {
  if (host.starts_with("::ffff:")) host.remove_prefix(7);
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

std::vector<std::string> split_addresses(std::string_view list) {
  const auto trim = [](std::string_view text) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  };
  if (list.find(',') == std::string_view::npos) return {std::string(list)};
  std::vector<std::string> addresses;
  for (bool is_in_path = false; !list.empty();) {
    const std::string_view raw = list.substr(0, list.find(','));
    const std::string_view next = trim(raw);
    list.remove_prefix(std::min(list.size(), raw.size() + 1));
    const bool is_path = next.starts_with('/') || next.starts_with("unix:");
    if (is_in_path && !is_path && !HostAndPort::parse(next)) {
      (addresses.back() += ',') += raw;
    } else if (!next.empty()) {
      addresses.emplace_back(next);
      is_in_path = is_path;
    }
  }
  return addresses;
}

std::string sidecar_address(std::string_view address) {
  std::string list;
  for (const std::string& each : split_addresses(address)) {
    list += list.empty() ? "" : ",";
    list += HostAndPort::parse(each) ? each : socket_path(each).native();
  }
  if (!list.empty() && list.size() <= kLongestAddressList) return list;
  throw Error(Code::kInvalid, "a list of sidecars is 1 to {} bytes long", kLongestAddressList);
}

}  // namespace varve
