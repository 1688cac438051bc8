// How a PostgreSQL client tells the router which branch it wants.
#pragma once

#include <optional>

#include "common/branch_ref.h"
#include "common/lsn.h"

namespace varve {

struct Route {
  BranchRef ref;
  std::optional<Lsn> past;

  // "TENANT~BRANCH~", or "_LSN~TENANT~BRANCH~", to go before a database's or a role's name. Every
  // driver leaves "~" alone, and no name begins with "_".
  std::string prefix() const;
  // Removes that from the name, if it has one.
  static std::optional<Route> take_prefix(std::string& name);
  // Reads "TENANT--BRANCH.example.com" or "_LSN--TENANT--BRANCH.example.com".
  static std::optional<Route> of_host(std::string_view host);

  bool operator==(const Route&) const = default;
};

}  // namespace varve
