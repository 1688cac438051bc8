#pragma once

#include <string>

namespace varve::moving {

// varve.attach(): makes a tenant of this running server, which becomes its primary.
void attach(const std::string& tenant, bool confirmed);

}  // namespace varve::moving
