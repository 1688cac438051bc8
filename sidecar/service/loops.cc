#include "sidecar/service/loops.h"

#include <algorithm>

#include <future>
#include "common/error.h"
#include "sidecar/io/logging.h"

namespace varve::service {

Loops::Loops(size_t count, bool poll) {
  try {
    while (loops_.size() < count) loops_.push_back(std::make_shared<io::Loop>(poll));
  } catch (const Error& error) {
    log::warn("running {} of {} event loops: {}", loops_.size(), count, error.what());
  }
}

bool Loops::are_responsive() const {
  return std::ranges::all_of(loops_, [](const auto& loop) {
    const auto turn = std::make_shared<std::promise<void>>();
    const auto taken = turn->get_future();
    loop->post([turn] { turn->set_value(); });
    return taken.wait_for(std::chrono::seconds(5)) == std::future_status::ready;
  });
}

Loops::Place Loops::take_place(redo::Pool& pool) {
  const std::lock_guard lock(mutex_);
  std::erase_if(lanes_, [](const auto& each) { return each.second.expired(); });
  const auto& loop =
      *std::ranges::min_element(loops_, {}, [](const auto& each) { return each.use_count(); });
  std::weak_ptr<redo::Lane>& known = lanes_[{loop.get(), &pool}];
  auto lane = known.lock();
  if (!lane) known = lane = std::make_shared<redo::Lane>(*loop, pool);
  return {loop, lane};
}

}  // namespace varve::service
