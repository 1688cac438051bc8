// Statements that pg_dump does not give, made from those that it does.
#pragma once

#include "sidecar/compare/schema.h"

namespace varve::compare {

// The same length, with all that is in quotes blanked, so that it can be searched for keywords.
std::string outside_quotes(std::string sql);

// Its own statement to drop it, or else one that takes back what it did. Throws if there is none.
std::string removal_of(const Object& object);
// Nothing for the kinds that have no owner of their own.
std::string change_of_owner(const Object& object);
// Empty unless the first can be changed into the second without dropping what depends on it.
std::string replacement_of(const Object& from, const Object& to);

bool is_identity_sequence(const Object& object);

}  // namespace varve::compare
