#include "extension/smgr/locality.h"

#include <unistd.h>

#include "extension/smgr/stubs.h"

namespace varve::smgr {
namespace {

constexpr size_t kLocks = 64;
constexpr size_t kMaxRemembered = 10'000;

struct Locality {
  std::array<LWLockPadded, kLocks> locks;
  std::atomic<uint64_t> version = 0;
};
pg::Shared<Locality> locality;

// What this process has seen of init forks since the last change.
struct Remembered {
  uint64_t version = 0;
  std::map<RelationId, bool> unlogged;
};

}  // namespace

void reset_locality() {
  locality.reset();
  pg::name_locks(locality->locks, "VarveLocality");
}

void locality_changed() { ++locality->version; }

LocalityLock::LocalityLock(const RelationId& relation, LWLockMode mode)
    : LockGuard(locality->locks[relation.number % kLocks], mode) {}

bool is_unlogged(const RelationId& relation) {
  static auto* const remembered = new Remembered();  // Never destroyed: used by exit callbacks.
  auto& unlogged = remembered->unlogged;
  const uint64_t version = locality->version;
  if (std::exchange(remembered->version, version) != version || unlogged.size() > kMaxRemembered) {
    unlogged.clear();
  }
  if (const auto known = unlogged.find(relation); known != unlogged.end()) return known->second;

  const std::string init_fork = fork_path({relation, Fork::kInit});
  const bool exists = ::access(init_fork.c_str(), F_OK) == 0;
  if (!exists && errno != ENOENT) throw Error::system("could not look for \"{}\"", init_fork);
  return unlogged[relation] = exists;
}

void wait_for_locality_locks() {
  for (LWLockPadded& each : locality->locks) const pg::LockGuard lock(each, LW_EXCLUSIVE);
}

}  // namespace varve::smgr
