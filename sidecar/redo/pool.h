#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include <atomic>
#include "sidecar/redo/worker.h"

namespace varve::redo {

// One tenant's workers. They start on demand, and one that dies is replaced.
class Pool {
 public:
  Pool(WorkerRecipe recipe, size_t max_workers)
      : recipe_(std::move(recipe)), free_places_(max_workers) {
    notice_upgrade();
  }

  void run(std::span<const Job> jobs);

  // For event loops. Parts with an idle worker, if there is one, and never waits. One that is
  // parked again is kept for event loops.
  std::unique_ptr<Worker> lend();
  void park(std::unique_ptr<Worker> worker);

  // WAL can change in a minor release. So once `postgres` has been replaced, its workers are.
  void notice_upgrade();
  fs::path bindir() const { return recipe().pg_bindir; }
  void move_to(const fs::path& bindir);
  // Of that `postgres`, if it runs. Never waits.
  std::optional<uint32_t> minor() const { return minor_; }
  bool is_outdated(const Worker& worker) const { return worker.program() != program_; }

  // Stops the workers if none has been used for this long.
  void stop_if_idle(std::chrono::steady_clock::duration time);

 private:
  WorkerRecipe recipe() const;
  void run_request(const Request& request);

  mutable std::mutex recipe_mutex_;
  WorkerRecipe recipe_;
  std::atomic<uint64_t> program_ = 0;
  std::atomic<std::optional<uint32_t>> minor_;
  std::mutex mutex_;
  std::condition_variable place_freed_;
  size_t free_places_;
  std::vector<std::unique_ptr<Worker>> idle_;
  std::vector<std::unique_ptr<Worker>> parked_;
  std::chrono::steady_clock::time_point used_at_;
};

}  // namespace varve::redo
