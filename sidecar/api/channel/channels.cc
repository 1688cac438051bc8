#include "sidecar/api/channel/channels.h"

#include <sys/socket.h>

namespace varve::api {
namespace {

// Anybody on the host can connect. The caller's connection is waiting by now, with the secret in
// it.
UniqueFd accept_caller(const UniqueFd& listener, const std::string& secret) {
  for (;;) {
    UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) throw Error(Code::kInvalid, "nobody has come to the channel with its secret");
    if (has_sent(socket, secret)) return socket;
  }
}

}  // namespace

void Channels::open(const control::Caller& caller,
                    const control::Source<v1::OpenChannelRequest>& receive,
                    const control::Sink<v1::OpenChannelResponse>& send) {
  v1::OpenChannelRequest request;
  if (!receive(request)) return;
  const control::Target permitted(caller, request.branch());
  // A channel shares our memory, and outlasts the revoking of a token.
  if (caller.has_token() && !caller.is_server()) return;
  if ((loops_.size() == 0 && !request.wal()) || request.version() != channel::kVersion) return;

  v1::OpenChannelResponse offer;
  offer.set_name("varve-" + random_id());
  offer.set_secret(random_id());
  if (permitted.epoch() != Epoch{}) offer.set_proof(random_id());
  UniqueFd listener = channel::listen_at(offer.name());
  if (!listener) return;
  send(offer);
  v1::OpenChannelRequest connected;
  if (!receive(connected)) return;

  const auto open_one = std::bind_front(&Channels::begin, this, std::ref(caller.parts()), request);
  auto first = open_one(accept_caller(listener, offer.secret()));
  if (offer.proof().empty()) return keep(std::move(first), nullptr);
  keep(std::move(first), std::make_shared<ChannelListener>(ChannelListener{
                             std::move(listener), offer.secret(), offer.proof(), open_one}));
}

std::unique_ptr<Channel> Channels::begin(control::Parts& parts,
                                         const v1::OpenChannelRequest& request, UniqueFd socket) {
  auto opened = std::make_unique<Channel>(std::move(socket), parts, request.branch());
  if (request.wal()) {
    opened->wal.emplace(opened->branch, opened->socket);
  } else {
    opened->place = loops_.take_place(opened->branch.tenant().redo());
    opened->pages.emplace(opened->place, opened->branch, request.exact(), opened->socket);
  }
  return opened;
}

void Channels::keep(std::unique_ptr<Channel> channel, std::shared_ptr<ChannelListener> listener) {
  const std::tuple key(&*channel->branch, channel->branch.epoch(), channel->pages.has_value());
  const std::lock_guard lock(mutex_);
  std::erase_if(keepers_, [](const auto& each) { return each.second.is_idle(); });
  keepers_[key].add(std::move(channel), std::move(listener));
}

}  // namespace varve::api
