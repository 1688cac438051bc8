#pragma once

namespace varve::pg {

// Writes out and drops every shared buffer that nobody has pinned.
void evict_shared_buffers();

// When no other process is left.
bool has_dirty_buffers();

// For the checkpointer, while it writes buffers. It then passes over the rest of those that hold
// main forks and visibility maps of logged relations, which stay dirty.
void excuse_logged_pages_from_checkpoint();

}  // namespace varve::pg
