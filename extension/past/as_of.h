// varve.as_of(), and the list of columns from which varve.mount() makes its tables.
#pragma once

namespace varve::past {

// In the postmaster. Postgres would pass no conditions down to a function.
void push_down_into_as_of();

}  // namespace varve::past
