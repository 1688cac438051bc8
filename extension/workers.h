#pragma once

namespace varve {

// One worker releases held pages, keeps the primary connected and stops an idle server; it also
// drains an attach, and tidies up after one that failed. The other uploads skeletons.
void register_workers();
// Throws if there was no room for them, which does not stop a plain server.
void require_workers();

}  // namespace varve
