#include "extension/client/channel_link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "common/bytes.h"

namespace varve::client {
namespace {

Error closed() { return {Code::kUnavailable, "the channel was closed"}; }

bool would_wait(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

bool block_briefly(const UniqueFd& socket) {
  const timeval limit{.tv_usec = std::chrono::microseconds(Patience::kInterval).count()};
  return ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 &&
         ::fcntl(socket.get(), F_SETFL, 0) == 0;
}

}  // namespace

std::unique_ptr<Link> ChannelLink::open(const fs::path& sidecar, const v1::Branch& branch,
                                        bool exact, Patience& patience) {
  auto call = std::make_unique<Stream>(sidecar, "OpenChannel");
  v1::OpenChannelRequest request;
  *request.mutable_branch() = branch;
  request.set_version(channel::kVersion);
  request.set_exact(exact);
  call->send(request, patience);
  v1::OpenChannelResponse offer;
  if (!call->receive(offer, patience)) return nullptr;

  UniqueFd socket = channel::connect_to(offer.name());
  const std::string& secret = offer.secret();
  if (!socket || ::send(socket.get(), secret.data(), secret.size(), MSG_NOSIGNAL) < 0) {
    return nullptr;
  }
  call->send(v1::OpenChannelRequest(), patience);
  while (patience.wait_for(socket.get(), POLLIN) == 0) {
  }
  const UniqueFd memory = channel::receive_descriptor(socket);
  if (!memory || !block_briefly(socket)) return nullptr;
  return std::make_unique<ChannelLink>(std::move(call), std::move(socket), memory);
}

void ChannelLink::ask(std::span<const channel::Ask> asks, Patience&) {
  for (const channel::Ask& each : asks) append(unsent_, each);
  send_some();
}

void ChannelLink::send_some() {
  if (unsent_.empty()) return;
  const ssize_t sent =
      ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (would_wait(sent)) return;
  if (sent < 0) throw closed();
  unsent_.erase(0, sent);
}

void ChannelLink::collect(std::vector<channel::Answer>& answers, Patience& patience) {
  send_some();
  std::array<char, channel::kFrames * sizeof(channel::Answer)> bytes;
  // Nearly every answer comes within the socket's own time limit, which saves a poll.
  const ssize_t got =
      ::recv(socket_.get(), bytes.data(), bytes.size(), unsent_.empty() ? 0 : MSG_DONTWAIT);
  if (would_wait(got)) {
    patience.wait_for(socket_.get(), unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
    return;
  }
  if (got <= 0) throw closed();
  received_.append(bytes.data(), got);
  ByteReader reader(received_, "an answer");
  while (reader.rest().size() >= sizeof(channel::Answer)) {
    answers.push_back(reader.read<channel::Answer>());
  }
  received_.erase(0, received_.size() - reader.rest().size());
}

}  // namespace varve::client
