// What a member does with a tenant's folder when it becomes the primary, and when that ends.
#pragma once

#include "sidecar/group/node.h"
#include "sidecar/group/replay.h"
#include "sidecar/import/followers.h"

namespace varve::group {

// Each is for one thread at a time.
class Tenancy {
 public:
  Tenancy(std::string name, tenant::Registry& registry, importing::Followers& followers)
      : name_(std::move(name)), registry_(registry), followers_(followers) {}

  bool has_folder() const { return registry_.has_folder(name_); }
  bool is_served() const { return registry_.serves(name_); }
  // The bucket's. Empty if it has none.
  remote::Root fetch_root() const;
  // Whether the folder may be given to the group: nobody else has taken its root.
  bool owns_root();

  // These three return when the bucket has it all, and the tenant is served.
  void enrol(std::shared_ptr<remote::Journal> journal);
  // If another member `may_have_copy`, it refuses a folder that has lost something.
  void resume(std::shared_ptr<remote::Journal> journal, const remote::LoadOptions& options,
              bool may_have_copy);
  void rebuild(std::shared_ptr<remote::Journal> journal, const remote::LoadOptions& options,
               const std::function<void(const remote::Root&, Replay&)>& replay_tail);

  // For a standby. These two may run beside the rest.
  void prefetch(const remote::Forecast& forecast, size_t tenants, const Cancelled& cancelled) const;
  void drop_prefetched() const { registry_.disk().remove(prefetched()); }
  io::Path prefetched() const { return registry_.home() / kPrefetchedFolder / name_; }

  void ask_for_round() const;
  // Its journal must be closed.
  void close();
  // Moves the folder to rescue/. If it is of that enrolment, the group has all that was
  // acknowledged, and trim_set_aside() leaves only the WAL that its last root lacked.
  void set_aside(const std::string& enrolment);
  void trim_set_aside();
  // Once the tenant has left the group, removes that and the standby's `journal`. It keeps the
  // latter in rescue/ if it `may_be_ahead` of the new owner.
  void forget(const io::Path& journal, bool may_be_ahead);

  // It needs the folder.
  Secrets read_secrets() const;

 private:
  io::Path directory() const { return registry_.directory_of(name_); }
  io::Path rescue_path(std::string_view suffix) const;
  // Within the sidecar's directory. Empty unless it follows a server.
  io::Path access_file() const;
  void begin(std::shared_ptr<remote::Mirror> mirror, std::shared_ptr<remote::Journal> journal,
             bool must_be_whole);

  std::string name_;
  tenant::Registry& registry_;
  importing::Followers& followers_;
};

// Those that belong in that folder of the sidecar's directory.
void write_secrets(const io::Path& home, const Secrets& secrets, const char* folder);

}  // namespace varve::group
