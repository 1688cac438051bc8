#include "sidecar/router/backend.h"

#include <absl/strings/numbers.h>
#include <netdb.h>

#include <fstream>

#include "common/channel.h"
#include "common/claim_file.h"
#include "common/error.h"
#include "common/handoff.h"

namespace varve::router {
namespace {

// The first pages of a cold server may have to come from a bucket.
constexpr std::chrono::seconds kBackendTimeout{60};
// The SQLSTATEs of a server that is starting, stopping or crashing.
constexpr const char* kShutdownClass = "57P0";

std::optional<Wire> connect_to_server(const compute::RunningServer& server) {
  if (!server.ready) return std::nullopt;
  if (!server.host.starts_with('/')) {
    throw Error(Code::kRefused, "the branch's server has no Unix socket for the router")
        .with_hint("Set its unix_socket_directories.");
  }
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address = unix_address(fmt::format("{}/.s.PGSQL.{}", server.host, server.port));
  // A confined server could replace its socket with a link to another's.
  if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      peer_of(socket.get()).pid != server.pid)
    return std::nullopt;
  Wire wire(std::move(socket));
  wire.allow(kBackendTimeout);
  return wire;
}

pid_t parent_of(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::string line;
  while (std::getline(status, line) && !line.starts_with("PPid:")) {
  }
  pid_t parent = 0;
  return status && absl::SimpleAtoi(line.substr(5), &parent) ? parent : 0;
}

}  // namespace

std::string Client::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&address), address_size, text.data(), text.size(),
                nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::optional<Backend> Backend::open(const compute::RunningServer& server, const Client& client,
                                     const Opening& opening, bool is_read_only) {
  auto wire = connect_to_server(server);
  if (!wire) return std::nullopt;
  Backend backend(std::move(*wire), server.pid);
  const handoff::Greeting greeting{
      .client = client.address, .client_size = client.address_size, .is_read_only = is_read_only};
  Message answer;
  try {
    backend.wire_.write(std::string(reinterpret_cast<const char*>(&greeting), sizeof greeting) +
                        opening.startup_packet());
    do {
      answer = backend.wire_.read_message();
    } while (answer.type == 'N');
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) return std::nullopt;
    throw;
  }
  if (answer.type == 'E' && answer.field('C').starts_with(kShutdownClass)) return std::nullopt;
  if (answer.type == 'E') throw Refusal{answer};
  ensure(answer.type == handoff::kVerifier, "a server follows the router's protocol");
  backend.stored_password_ = answer.body;
  return backend;
}

bool Backend::take(const UniqueFd& client) {
  return !wait_until_readable(wire_.socket().get(), std::chrono::milliseconds(0)) &&
         channel::send_descriptor(wire_.socket(), client);
}

void Backend::await_session() {
  try {
    wire_.allow(kBackendTimeout);
    wire_.await_end();
  } catch (const Error&) {
    // The session is no longer ours to fail.
  }
}

void forward_cancel(const std::string& packet, pid_t backend) {
  try {
    const auto claim = ClaimFile::load(fmt::format("/proc/{}/cwd", backend));
    const auto server = claim ? compute::find_server(claim->ref) : std::nullopt;
    auto wire =
        server && server->pid == parent_of(backend) ? connect_to_server(*server) : std::nullopt;
    if (!wire) return;
    wire->write(packet);
    wire->await_end();
  } catch (const std::exception&) {
    // As in Postgres, whoever cancels learns nothing.
  }
}

}  // namespace varve::router
