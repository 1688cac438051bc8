#include "sidecar/redo/pool.h"

#include <absl/cleanup/cleanup.h>

#include "common/error.h"
#include "sidecar/io/logging.h"

namespace varve::redo {
namespace {

constexpr int kAttempts = 3;

}  // namespace

void Pool::run(std::span<const Job> jobs) {
  Request request;
  for (const Job& job : jobs) {
    request.add(job);
    if (request.is_full() || &job == &jobs.back()) {
      run_request(request);
      request.clear();
    }
  }
}

std::unique_ptr<Worker> Pool::lend() {
  const std::lock_guard lock(mutex_);
  auto& workers = parked_.empty() ? idle_ : parked_;
  if (workers.empty()) return nullptr;
  std::unique_ptr<Worker> worker = std::move(workers.back());
  workers.pop_back();
  return worker;
}

void Pool::park(std::unique_ptr<Worker> worker) {
  const std::lock_guard lock(mutex_);
  used_at_ = std::chrono::steady_clock::now();
  parked_.push_back(std::move(worker));
}

WorkerRecipe Pool::recipe() const {
  const std::lock_guard lock(recipe_mutex_);
  return recipe_;
}

void Pool::move_to(const fs::path& bindir) {
  std::unique_lock lock(recipe_mutex_);
  recipe_.pg_bindir = bindir;
  lock.unlock();
  notice_upgrade();
}

void Pool::notice_upgrade() {
  std::array<std::vector<std::unique_ptr<Worker>>, 2> stopped;  // After the lock has gone.
  const WorkerRecipe current = recipe();
  const uint64_t program = program_id(current);
  if (program == 0 || (program == program_ && minor())) return;
  minor_ = program_minor(current);
  const std::lock_guard lock(mutex_);
  if (program_.exchange(program) == program) return;
  stopped[0].swap(idle_);
  stopped[1].swap(parked_);
}

void Pool::stop_if_idle(std::chrono::steady_clock::duration time) {
  std::array<std::vector<std::unique_ptr<Worker>>, 2> stopped;  // After the lock has gone.
  const std::lock_guard lock(mutex_);
  if (std::chrono::steady_clock::now() < used_at_ + time) return;
  stopped[0].swap(idle_);
  stopped[1].swap(parked_);
}

void Pool::run_request(const Request& request) {
  std::unique_ptr<Worker> worker;
  {
    std::unique_lock lock(mutex_);
    place_freed_.wait(lock, [this] { return free_places_ > 0; });
    --free_places_;
    if (!idle_.empty()) {
      worker = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  const absl::Cleanup free_place = [&] {
    const std::lock_guard lock(mutex_);
    if (worker) idle_.push_back(std::move(worker));
    ++free_places_;
    used_at_ = std::chrono::steady_clock::now();
    place_freed_.notify_one();
  };

  for (int attempt = 1;; ++attempt) {
    try {
      if (!worker || is_outdated(*worker)) {
        notice_upgrade();
        worker = std::make_unique<Worker>(recipe());
      }
      worker->run(request);
      return;
    } catch (const Error& error) {
      worker.reset();
      if (error.code() == Code::kDamaged) throw;
      if (attempt == kAttempts) {
        throw Error(Code::kInternal, "{}", error.what()).with_hint(error.hint());
      }
      log::warn("{}; starting another", error.what());
    }
  }
}

}  // namespace varve::redo
