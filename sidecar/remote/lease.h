// Who owns a tenant. One object, its root, both names the owner and lists the files, and is only
// ever replaced on condition that it has not changed. So to publish is also to prove ownership.
#pragma once

#include <functional>

#include "sidecar/io/disk.h"
#include "sidecar/remote/keyring.h"
#include "sidecar/remote/root.pb.h"

namespace varve::remote {

// What a load may do that it otherwise would not.
struct LoadOptions {
  bool take_over = false;
  // Whoever can write to the bucket could have made a root that no key vouches for.
  bool unencrypted = false;
  // For a group's new primary, which loses nothing by taking over. `check` throws unless it may
  // take that root.
  std::optional<Term> term;
  std::function<void(const Root&)> check;
  io::Path prefetched;  // See prefetch.h. It may be empty.
};

// For one thread at a time. Once another sidecar has the tenant, calls throw kSuperseded.
class Lease {
 public:
  // Must be durable on return.
  using Saver = std::function<void(const LeaseRecord&)>;

  // `saved` is empty for a tenant that has never been in the bucket.
  Lease(Bucket& bucket, const Keyring& keys, std::string tenant, std::string holder,
        LeaseRecord saved, Saver save);

  // The last that we know the bucket to have.
  const Root& root() const { return record_.root(); }

  // The bucket's, whoever owns it. Empty if there is none.
  Root peek() const;

  // Takes a name that no tenant has.
  void claim();
  // Begins a new generation. Outside a group it stays unloaded, and so anybody's, until its first
  // publish().
  void take(const LoadOptions& options);
  // Claims the name if we never have.
  void confirm();
  // It fills in who owns `contents`. When this returns, no earlier write of
  // ours can take effect any more.
  void publish(Root contents);

 private:
  struct Found {
    Root root;
    std::string tag;
    std::string key_id;
  };

  void require_key();
  std::optional<Found> fetch() const;
  Root next_generation(const Root& last) const;
  bool try_to_write(Root next, const std::string& tag);
  // Goes on from the bucket's root, if that is ours.
  void catch_up();
  void adopt(Found found);

  Bucket& bucket_;
  const Keyring& keys_;
  bool has_right_key_ = false;
  std::string tenant_;
  std::string key_;
  std::string holder_;
  std::string writer_;
  bool has_written_ = false;
  LeaseRecord record_;
  Saver save_;
};

// From bytes that are not encrypted. `name` is for errors.
Root decode_root(std::string_view bytes, const std::string& name);

struct StoredTenant {
  std::string name;
  bool is_under_key = false;  // All of it is encrypted, and needs no key but the present one.
};
// Those that a sidecar could load, sorted.
std::vector<StoredTenant> tenants_in(Bucket& bucket, const Keyring& keys);

}  // namespace varve::remote
