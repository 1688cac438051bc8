#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "sidecar/redo/worker.h"

namespace varve::redo {

// One tenant's workers. They start on demand, and one that dies is replaced.
class Pool {
 public:
  Pool(WorkerRecipe recipe, size_t max_workers)
      : recipe_(std::move(recipe)), free_places_(max_workers) {}

  void run(std::span<const Job> jobs);

  // Parts with an idle worker, if there is one. Never waits.
  std::unique_ptr<Worker> lend();
  void take_back(std::unique_ptr<Worker> worker);

 private:
  void run_request(const Request& request);

  WorkerRecipe recipe_;
  std::mutex mutex_;
  std::condition_variable place_freed_;
  size_t free_places_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace varve::redo
