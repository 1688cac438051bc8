#pragma once

namespace varve::moving {

// varve.detach(): brings every page back into this running server's files. The branch stays.
void detach();

}  // namespace varve::moving
