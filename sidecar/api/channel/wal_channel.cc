#include "sidecar/api/channel/wal_channel.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "common/bytes.h"
#include "sidecar/control/operations.h"

namespace varve::api {

WalChannel::WalChannel(const control::Target& branch, const UniqueFd& socket)
    : branch_(branch), socket_(socket) {
  reply("!");
}

void WalChannel::reply(std::string_view bytes) const {
  if (::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    throw caller_gone();
  }
}

bool WalChannel::serve(std::shared_ptr<const WalRing>& last_ring) {
  try {
    return ring_ ? take_append() : take_ring(last_ring);
  } catch (const Error& error) {
    control::log_failure(error);
  } catch (const std::exception& error) {
    control::log_failure(Error(Code::kInternal, "{}", error.what()));
  }
  return false;
}

bool WalChannel::take_ring(std::shared_ptr<const WalRing>& last_ring) {
  const UniqueFd memory = channel::receive_descriptor(socket_);
  struct stat status {};
  if (!memory || ::fstat(memory.get(), &status) != 0) return false;
  if (!last_ring || last_ring->inode != status.st_ino)
    last_ring = std::make_shared<WalRing>(memory, status.st_ino);
  ring_ = last_ring;
  return true;
}

bool WalChannel::take_append() {
  channel::Append request;
  if (::recv(socket_.get(), &request, sizeof request, MSG_DONTWAIT) != sizeof request) return false;
  const std::span<const char> pages = ring_->frames.from(request.lsn);
  if (request.size_bytes > pages.size()) return false;
  if (const auto answer = control::accept_wal(branch_, request, {pages.data(), request.size_bytes}))
    reply(bytes_of(*answer));
  return true;
}

}  // namespace varve::api
