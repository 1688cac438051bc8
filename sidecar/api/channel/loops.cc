#include "sidecar/api/channel/loops.h"

#include <algorithm>

#include <future>
#include "common/error.h"
#include "sidecar/io/logging.h"

namespace varve::api {
namespace {

constexpr size_t kFetchThreadsForDisk = 4;
constexpr size_t kFetchThreadsForBucket = 16;

}  // namespace

Loops::Loops(size_t count, bool poll, bool has_bucket)
    : fetches_("varve fetch", has_bucket ? kFetchThreadsForBucket : kFetchThreadsForDisk, 0) {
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
  std::erase_if(async_redos_, [](const auto& each) { return each.second.expired(); });
  const auto& loop =
      *std::ranges::min_element(loops_, {}, [](const auto& each) { return each.use_count(); });
  std::weak_ptr<redo::AsyncRedo>& known = async_redos_[{loop.get(), &pool}];
  auto async_redo = known.lock();
  if (!async_redo) known = async_redo = std::make_shared<redo::AsyncRedo>(*loop, pool);
  return {loop, async_redo, &fetches_};
}

}  // namespace varve::api
