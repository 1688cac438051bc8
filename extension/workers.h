#pragma once

namespace varve {

// One worker releases held pages and keeps the primary connected. The other uploads skeletons.
void register_workers();

}  // namespace varve
