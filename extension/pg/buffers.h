#pragma once

namespace varve::pg {

// Writes out and drops every shared buffer that nobody has pinned.
void evict_shared_buffers();

}  // namespace varve::pg
