// A logical slot comes back as it was last uploaded, and needs the catalog rows for that position.
// So whoever makes one, or lets it give up rows, first waits for a skeleton that has the change.
#pragma once

#include <cstdint>

namespace varve::start {

void install_slot_guard();
// In the postmaster, at each initialisation of shared memory.
void reset_slot_guard();

// For the uploader. Nobody waits for one that is not running.
void set_uploader_running(bool running);
// Grows whenever somebody waits for a skeleton.
uint64_t skeletons_wanted();
// A skeleton that was begun when that many were wanted is durable.
void note_skeleton(uint64_t wanted);

}  // namespace varve::start
