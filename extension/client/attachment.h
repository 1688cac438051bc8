// Whether this server is on a branch, and on which.
#pragma once

#include <cstdint>
#include <string>

#include "extension/client/sidecar.h"

namespace varve::client {

// docs/internals/extension.md says how a running server passes from one to another.
enum class Mode : uint8_t {
  kPlain,     // The library does nothing.
  kDraining,  // Just attached. Writes are held, and a page that is not cached is read from its
              // file.
  kAttached,
  kFilling,  // Being detached. Writes go to the files too.
  kReplica,
};

// In the postmaster, at each initialisation of shared memory. The server is then plain.
void reset_attachment();

Mode mode();
inline bool is_plain() { return mode() == Mode::kPlain; }
inline bool is_replica() { return mode() == Mode::kReplica; }
void set_mode(Mode mode);

// As the sidecar last said.
bool is_at_quota();
void set_at_quota(bool is_reached);

// For all processes.
void set_target(const Target& target);
// Changes with each set_target().
uint64_t target_number();
std::string target_socket();

// varve.sidecar has changed. For the postmaster alone, which can always do this, whoever is stuck.
void move_to(const std::filesystem::path& socket);
// Changes with each move_to(), and when another member of a group is chosen.
uint64_t moves();
// The same, but only if calls that are under way must be given up.
uint64_t breaks();
// See look_for_primary().
void find_member(bool is_held_up);
// See Sidecar::Mover.
void on_missing_wal(void (*send_again)());

// This process's link to the target.
Sidecar& sidecar();

}  // namespace varve::client
