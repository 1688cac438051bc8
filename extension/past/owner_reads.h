// On a past server, the sidecar reads a table as its owner. To plan a query runs functions that the
// owner has put in its indexes, which must not get a superuser's privileges.
#pragma once

namespace varve::past {

// In the postmaster. It defines varve.copy_as, the oid of the role that COPY runs as.
void install_owner_reads();

}  // namespace varve::past
