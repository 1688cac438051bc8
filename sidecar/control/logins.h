// The roles that have URLs.
#pragma once

#include "common/route.h"
#include "sidecar/control/caller.h"

namespace varve::control {

// Null if the role has none.
const BranchRecord::Login* find_login(const BranchRecord& branch, const std::string& role);

bool is_revoked(const Tokens& tokens, const BranchRecord::Login& login);

// A moment's password opens just that moment, and the head's does not open the past.
std::string password_of(const compute::SigningKey& key, const Route& route,
                        const BranchRecord& branch, const BranchRecord::Login& login);

// In a group, its tenant may be on another member.
BranchRecord find_branch(const Parts& parts, const BranchRef& ref);

// Makes the role if it is missing, with no privileges, and lets it log in.
void make_role(const compute::RunningServer& server, const std::string& role);

// Wakes the branch, and makes the roles that its history lacks, as it does after a reset.
compute::Supervisor::Hold wake_with_roles(const Parts& parts, const BranchRef& ref);

}  // namespace varve::control
