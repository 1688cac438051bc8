// What a server is, and the settings that this takes.
#pragma once

namespace varve::start {

enum class Role { kPlain, kPrimary, kReplica };

// As the data directory's files say now.
Role find_role();

// Once, when the library is loaded. Throws if the settings do not suit the directory, and adjusts
// those that its role needs.
void check_configuration(const char* branch_setting);

// Throws if the server writes WAL that the sidecar cannot make pages of.
void check_wal_is_usable();

}  // namespace varve::start
