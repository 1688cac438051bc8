// The thread that starts each tenant's uploads when they are due, and keeps the disk within its
// limit.
#pragma once

#include <future>
#include <map>
#include <set>
#include <thread>

#include "sidecar/tenant/custody.h"

namespace varve::tenant {

class Publisher {
 public:
  Publisher(Registry& registry, Custody& custody);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  // Makes a last round for each tenant, if that is soon done, and then stops the bucket.
  ~Publisher();

 private:
  void run(const std::stop_token& stop);
  void start_rounds(const std::function<bool(Tenant&)>& is_wanted);
  void start_round(const std::shared_ptr<Tenant>& tenant);
  void end_rounds();
  void make_last_rounds();

  Registry& registry_;
  Custody& custody_;
  remote::Tier& tier_;
  // Each gives its problem, or an empty string.
  std::map<std::string, std::future<std::string>> rounds_;
  std::set<std::string> failing_;
  std::map<std::string, remote::Clock::time_point> unopenable_until_;
  std::string last_started_;
  std::jthread thread_;
};

}  // namespace varve::tenant
