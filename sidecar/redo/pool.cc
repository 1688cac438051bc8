#include "sidecar/redo/pool.h"

#include <absl/cleanup/cleanup.h>

#include "common/bytes.h"
#include "common/redo_protocol.h"
#include "sidecar/io/logging.h"

namespace varve::redo {
namespace {

constexpr size_t kRequestBytes = 1 << 20;
constexpr int kAttempts = 3;

void encode(const Job& job, std::string& out) {
  append(out, redo_protocol::Job{job.key.file.relation.number, job.key.file.fork, job.key.block,
                                 job.has_base ? 1U : 0U, job.records.size()});
  if (job.has_base) out.append(job.page, kPageSize);
  for (const Record& record : job.records) {
    append(out, redo_protocol::Record{record.end.value, static_cast<uint32_t>(record.bytes.size()),
                                      record.hints_logged ? 1U : 0U});
    out.append(record.bytes);
    out.resize(round_up(out.size(), redo_protocol::kRecordAlignment));
  }
}

}  // namespace

void Pool::run(std::span<const Job> jobs) {
  std::string request;
  std::vector<char*> pages;
  for (const Job& job : jobs) {
    encode(job, request);
    pages.push_back(job.page);
    if (request.size() >= kRequestBytes || &job == &jobs.back()) {
      run_request(request, pages);
      request.clear();
      pages.clear();
    }
  }
}

void Pool::run_request(std::string_view jobs, std::span<char* const> pages) {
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
    place_freed_.notify_one();
  };

  for (int attempt = 1;; ++attempt) {
    try {
      if (!worker) worker = std::make_unique<Worker>(recipe_);
      worker->run(jobs, pages);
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
