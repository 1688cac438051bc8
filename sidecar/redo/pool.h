#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "common/lsn.h"
#include "common/page.h"
#include "sidecar/redo/worker.h"

namespace varve::redo {

struct Record {
  Lsn end;
  bool hints_logged = false;
  std::string_view bytes;
};

struct Job {
  PageKey key;
  char* page = nullptr;  // Holds the base, if there is one, and gets the result.
  bool has_base = false;
  std::vector<Record> records;
};

// One tenant's workers. They start on demand, and one that dies is replaced.
class Pool {
 public:
  Pool(WorkerRecipe recipe, size_t max_workers)
      : recipe_(std::move(recipe)), free_places_(max_workers) {}

  void run(std::span<const Job> jobs);

 private:
  void run_request(std::string_view jobs, std::span<char* const> pages);

  WorkerRecipe recipe_;
  std::mutex mutex_;
  std::condition_variable place_freed_;
  size_t free_places_;
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace varve::redo
