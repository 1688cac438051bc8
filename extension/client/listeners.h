// The sockets at which the sidecar gives this server's processes more channels, so that only the
// first of them has to make a call. See OpenChannelResponse.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/posix.h"

namespace varve::client {

// In shared memory, with no lock: a copy that is torn fails its hash.
class KnownListener {
 public:
  // `owner` is whatever the channels are for.
  void remember(const std::string& owner, const std::string& name, const std::string& secret,
                const std::string& proof);
  // A socket from which the channel's first byte can be read. Empty if none came at once.
  UniqueFd connect(const std::string& owner) const;

 private:
  using Text = std::array<char, 64>;

  uint64_t hash_for(const std::string& owner) const;

  std::array<Text, 3> name_secret_and_proof_{};
  uint64_t hash_ = 0;
};

struct KnownListeners {
  KnownListener for_pages;
  KnownListener for_wal;
};
// Null until there is shared memory.
extern KnownListeners* known_listeners;

}  // namespace varve::client
