// How the router gives a client to a server on its host. See docs/internals/router.md.
//
// 1. The router connects to the server's socket, and sends a Greeting and a startup packet.
// 2. The backend answers with an error, or with a message of type kVerifier: the role's stored
//    password, which may be empty.
// 3. Once the client has proved who it is, the router sends a descriptor. The session goes on
// there.
// 4. The backend closes the first connection when it waits for its first query.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>

namespace varve::handoff {

// No startup packet begins like this.
inline constexpr std::array<char, 8> kMagic{'v', 'a', 'r', 'v', 'e', 'R', 'T', '1'};
inline constexpr char kVerifier = '!';

struct Greeting {
  std::array<char, 8> magic = kMagic;
  sockaddr_storage client{};
  uint32_t client_size = 0;
  uint32_t is_read_only = 0;
};

}  // namespace varve::handoff
