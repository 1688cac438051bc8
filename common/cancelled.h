// How long work learns that nobody wants it any more.
#pragma once

#include <functional>

#include "common/error.h"

namespace varve {

// Asked now and then during a wait.
using Cancelled = std::function<bool()>;

inline Error caller_gone() { return {Code::kCancelled, "the caller has gone"}; }

}  // namespace varve
