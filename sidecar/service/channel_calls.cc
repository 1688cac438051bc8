// The call that sets up a channel, and owns it.
#include <fcntl.h>
#include <sys/socket.h>

#include "sidecar/service/channel.h"
#include "sidecar/service/service.h"
#include "sidecar/service/wal_channel.h"

namespace varve::service {
namespace {

// Anybody on the host can connect. The caller's connection is waiting by now, with the secret in
// it.
UniqueFd accept_caller(const UniqueFd& listener, const std::string& secret) {
  for (;;) {
    UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) throw Error(Code::kInvalid, "nobody has come to the channel with its secret");
    std::string said(secret.size(), '\0');
    if (::recv(socket.get(), said.data(), said.size(), MSG_DONTWAIT) > 0 && said == secret) {
      return socket;
    }
  }
}

}  // namespace

grpc::Status Service::OpenChannel(Context* context,
                                  Stream<v1::OpenChannelResponse, v1::OpenChannelRequest>* stream) {
  return answer(context, [&](const Caller& caller) {
    v1::OpenChannelRequest request;
    if (!stream->Read(&request)) return;
    const Target branch(caller, request.branch());
    if (caller.has_token()) return;  // A channel would share our memory.
    if ((parts_.loops.size() == 0 && !request.wal()) || request.version() != channel::kVersion)
      return;

    v1::OpenChannelResponse offer;
    offer.set_name("varve-" + random_id());
    offer.set_secret(random_id());
    UniqueFd listener = channel::listen_at(offer.name());
    if (!listener) return;
    send(stream, offer);
    v1::OpenChannelRequest connected;
    if (!stream->Read(&connected)) return;
    UniqueFd socket = accept_caller(listener, offer.secret());
    listener = {};
    if (request.wal()) {
      const std::stop_callback wake(stopping_.get_token(),
                                    [&] { ::shutdown(socket.get(), SHUT_RDWR); });
      return serve_wal_channel(branch, socket, cancelled(context));
    }

    const Loops::Place place = parts_.loops.take_place(branch.tenant().redo());
    const Channel channel(*place.loop, *place.lane, branch, request.exact(), std::move(socket));
    while (stream->Read(&request)) {
    }
  });
}

}  // namespace varve::service
