#pragma once

namespace varve::redo {

// From here on the process can compute, allocate, and use the descriptors that it has. It cannot
// open, connect, signal or execute anything.
void enter_sandbox();

}  // namespace varve::redo
