#pragma once

#include "sidecar/compare/snapshot.h"

namespace varve::compare {

// pg_dump's statement makes a child table with its inherited columns first, even those that its
// parent got later. This rewrites such statements to keep the order that the columns have.
void keep_order_of_inherited_columns(Schema& schema, const Snapshot& database);

}  // namespace varve::compare
