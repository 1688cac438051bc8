#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/claim_file.h"
#include "common/error.h"
#include "common/extent.h"
#include "common/page.h"
#include "common/point.h"
#include "common/posix.h"
#include "common/skeleton_copier.h"
#include "extension/client/wait_policy.h"

namespace varve::client {

class Link;
class Stream;
class WalLink;

// Whom a server talks to, and as what. With no epoch it is a replica, or not yet a primary.
struct Target {
  std::filesystem::path socket;  // Or HOST:PORT.
  BranchRef ref;
  Epoch epoch{};
  std::string branch_id;
  std::string token;                   // A primary's.
  std::optional<uint64_t> take_overs;  // A replica's.
};

struct EpochStart {
  Target target;
  Lsn last_record;
  Lsn head;
  uint64_t system_identifier = 0;
  std::optional<Lsn> uploaded;  // With a bucket, which may lack the WAL from here on.
  uint64_t take_overs = 0;
};

struct PageRequest {
  std::span<const PageKey> keys;
  std::span<char* const> pages;
  Lsn lsn;
  bool or_later = true;
  bool zeros_past_end = true;
  bool is_ahead = false;
  // With no keys: what there is to report since the last.
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t short_circuit_reads = 0;
};

struct Progress {
  Lsn ingested;
  Lsn head;
  // These only if no page was asked for.
  std::optional<Lsn> uploaded;
  bool awaits_first_upload = false;
  bool at_quota = false;
  uint64_t replica_xmin = 0;
  bool may_short_circuit = false;
};

// See LocatePagesResponse.
struct Locations {
  struct Layer {
    std::string path;
    ExtentName name;  // But for the block.
    Lsn least;
  };
  struct Page {
    uint32_t block;
    uint32_t layer;
    uint32_t offset;
    uint32_t size;
  };

  std::vector<Layer> layers;
  std::vector<Page> pages;
  uint32_t alignment = 0;
};

struct SkeletonEnd {
  Lsn end;
  std::optional<Lsn> wanted;  // The oldest WAL that a slot or the archiver has yet to read.
};

// WAL to send, and where to get it.
struct WalSource {
  Lsn from;
  Lsn to;
  // Fills the buffer, which lies within one segment. May be asked for WAL before `from`.
  std::function<void(Lsn, std::span<char>)> read;
  std::function<uint64_t()> next_sequence;
  bool flush = true;
  // The memory of a channel's ring, if one may be used, and from where on that has the WAL.
  const UniqueFd* ring = nullptr;
  Lsn ring_from;
};

// A server's calls to its sidecar. Each outlasts the sidecar's absence, for as long as its
// WaitPolicy does. Those for pages and for WAL stay open between calls, so the postmaster makes
// them on a Sidecar of its own.
class Sidecar {
 public:
  // How a server follows its tenant to another sidecar. Either may be empty.
  struct Mover {
    // Returns the socket, if it has changed since the last call.
    std::function<std::optional<std::filesystem::path>()> new_socket;
    // The sidecar may lack WAL that an earlier one had acknowledged.
    std::function<void()> send_wal_again;
  };

  explicit Sidecar(Target target, Mover mover = {});
  ~Sidecar();

  const Target& target() const { return target_; }
  // Lets go of the old sidecar, if there has been a move.
  void follow_move();

  EpochStart begin_epoch(const ClaimFile& claim, const std::string& server_id, uint32_t pg_minor,
                         WaitPolicy& policy);

  Progress get_pages(const PageRequest& request, WaitPolicy& policy);
  Progress progress(WaitPolicy& policy) { return get_pages({.lsn = Lsn{1}}, policy); }
  // A channel if that is wanted and can be had, and else a stream. Tried only once.
  std::unique_ptr<Link> open_link(bool shared_memory, bool exact, WaitPolicy& policy) const;
  // As of `least` or later. Tried only once.
  Locations locate_pages(const PageKey& first, uint32_t count, Lsn least, WaitPolicy& policy);
  // `meanwhile` runs while the sidecar works, once for each try.
  std::vector<ForkSize> list_relations(
      Lsn lsn, WaitPolicy& policy, const std::function<void()>& meanwhile = [] {});

  // Returns the durable head: with `flush`, once every whole record is within it.
  Lsn append_wal(const WalSource& source, WaitPolicy& policy);
  // Lets the sidecar begin on WAL that append_wal() will cover again, and waits for no answer.
  // Returns false if this process has no channel for that.
  bool announce_wal(const WalSource& source, WaitPolicy& policy);
  // Whether this process has been sending its WAL by gRPC.
  bool streams_wal() const;
  void read_wal(Lsn from, const std::function<void(Lsn, std::string_view)>& sink,
                WaitPolicy& policy);

  // `copy` gives the pieces to its sink, and returns the skeleton's end. Tried only once.
  void put_skeleton(const std::function<SkeletonEnd(const SkeletonCopier::Sink&)>& copy,
                    WaitPolicy& policy);

  // Tried only once.
  void create_branch(const std::string& name, const Point& point, WaitPolicy& policy);
  void require_new_tenant(WaitPolicy& policy);
  // With `discard`, the tenant is deleted.
  void release(const std::string& token, bool discard, WaitPolicy& policy);
  // A replica's next WAL, or after a short wait none. Returns the head. Tried only once.
  Lsn replicate(Lsn from, Lsn replayed, uint64_t xmin, std::string& wal, WaitPolicy& policy);

 private:
  std::unique_ptr<Stream> open(std::string_view method) const;

  template <typename Branch>
  void name_branch(Branch& message) const;
  template <typename Attempt>
  auto retry(WaitPolicy& policy, bool (*worth_retrying)(Code), Attempt attempt);
  template <typename Attempt>
  auto retry_read(WaitPolicy& policy, bool (*worth_retrying)(Code), Attempt attempt);

  Target target_;
  Mover mover_;
  // A call takes its stream out of here, and puts it back only if all went well.
  std::unique_ptr<Stream> page_stream_;
  std::unique_ptr<Stream> replica_stream_;
  std::unique_ptr<WalLink> wal_link_;
};

}  // namespace varve::client
