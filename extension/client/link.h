#pragma once

#include <span>
#include <vector>

#include "common/channel.h"
#include "extension/client/wait_policy.h"

namespace varve::client {

// Carries many requests for pages at once, each of which lands in a numbered frame. After it has
// thrown, it is of no more use.
class Link {
 public:
  virtual ~Link() = default;

  virtual void ask(std::span<const channel::Ask> asks, WaitPolicy& policy) = 0;
  // Waits, and appends what has been answered, which may be nothing yet.
  virtual void collect(std::vector<channel::Answer>& answers, WaitPolicy& policy) = 0;
  // Null if it is damaged. It is valid until the next call.
  virtual const char* page(uint32_t frame) = 0;
};

}  // namespace varve::client
