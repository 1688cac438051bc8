#include "extension/client/listeners.h"

#include <xxhash.h>

#include "common/channel.h"

namespace varve::client {
namespace {

// The listener's thread may be waiting for something else, which a call need not.
constexpr std::chrono::milliseconds kListenerPatience{100};

}  // namespace

KnownListeners* known_listeners = nullptr;

uint64_t KnownListener::hash_for(const std::string& owner) const {
  return XXH3_64bits_withSeed(owner.data(), owner.size(),
                              XXH3_64bits(&name_secret_and_proof_, sizeof name_secret_and_proof_));
}

void KnownListener::remember(const std::string& owner, const std::string& name,
                             const std::string& secret, const std::string& proof) {
  KnownListener made;
  for (size_t i = 0; const std::string* text : {&name, &secret, &proof})
    text->copy(made.name_secret_and_proof_[i++].data(), sizeof(Text) - 1);
  made.hash_ = made.hash_for(owner);
  *this = made;
}

UniqueFd KnownListener::connect(const std::string& owner) const {
  const KnownListener known = *this;
  if (known.hash_ != known.hash_for(owner)) return {};
  const std::string_view secret = known.name_secret_and_proof_[1].data();
  const std::string_view proof = known.name_secret_and_proof_[2].data();
  UniqueFd socket = channel::connect_to(known.name_secret_and_proof_[0].data());
  if (!socket || ::send(socket.get(), secret.data(), secret.size(), MSG_NOSIGNAL) < 0) return {};
  const auto receive = [&](std::string& into, int flags) {
    return wait_until_readable(socket.get(), kListenerPatience) &&
           ::recv(socket.get(), into.data(), into.size(), flags) == std::ssize(into);
  };
  std::string said(proof.size(), '\0');
  std::string first_byte(1, '\0');
  if (!receive(said, 0) || said != proof || !receive(first_byte, MSG_PEEK)) return {};
  return socket;
}

}  // namespace varve::client
