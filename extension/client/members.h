// When varve.sidecar lists the members of a group, which of them a server talks to.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

namespace varve::client {

// In shared memory, so that all of a server's processes go over together.
struct MemberChoice {
  std::atomic<uint32_t> index = 0;
  std::atomic<uint64_t> changes = 0;
  // Those from a member that no longer led anywhere, whose calls are not worth waiting for.
  std::atomic<uint64_t> escapes = 0;
  std::atomic<std::chrono::steady_clock::time_point> may_look_at;
};
// Null until there is shared memory.
extern MemberChoice* member_choice;

// `addresses` is as sidecar_address() gives it.
std::string chosen_member(const std::string& addresses);

// Chooses the tenant's primary, or failing that a member that leads to it. It does nothing if some
// process has just looked. Unless a call `is_held_up`, a member that is slow to answer is kept.
void look_for_primary(const std::string& addresses, const std::string& tenant,
                      const std::string& branch, bool is_held_up);

}  // namespace varve::client
