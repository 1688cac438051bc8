#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/claim_file.h"
#include "common/lsn.h"
#include "common/page.h"
#include "common/point.h"
#include "common/skeleton_copier.h"
#include "extension/client/patience.h"

namespace varve::client {

class Link;
class Stream;

struct EpochStart {
  Epoch epoch{};
  Lsn last_record;
  Lsn head;
  uint64_t system_identifier = 0;
};

struct PageRequest {
  std::span<const PageKey> keys;
  std::span<char* const> pages;
  Lsn lsn;
  bool or_later = true;
  bool zeros_past_end = true;
};

struct Progress {
  Lsn ingested;
  Lsn head;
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
};

// A primary's calls to its sidecar. Each outlasts the sidecar's absence, for as long as its
// Patience does. Only two streams stay open between calls, and the postmaster uses neither.
class Sidecar {
 public:
  Sidecar(std::filesystem::path socket, BranchRef ref);
  ~Sidecar();

  const std::filesystem::path& socket() const { return socket_; }
  const BranchRef& ref() const { return ref_; }
  Epoch epoch() const { return epoch_; }

  // Later calls name the new epoch.
  EpochStart begin_epoch(const ClaimFile& claim, const std::string& server_id, Patience& patience);

  Progress get_pages(const PageRequest& request, Patience& patience);
  // A channel if that is wanted and can be had, and else a stream. Tried only once.
  std::unique_ptr<Link> open_link(bool shared_memory, Patience& patience) const;
  std::vector<ForkSize> list_relations(Lsn lsn, Patience& patience);

  // Returns the durable head: with `flush`, once every whole record is within it.
  Lsn append_wal(const WalSource& source, Patience& patience);
  void read_wal(Lsn from, const std::function<void(Lsn, std::string_view)>& sink,
                Patience& patience);

  // `copy` gives the pieces to its sink, and returns the skeleton's end. Tried only once.
  void put_skeleton(const std::function<SkeletonEnd(const SkeletonCopier::Sink&)>& copy,
                    Patience& patience);

  // Tried only once.
  void create_branch(const std::string& name, const Point& point, Patience& patience);

 private:
  std::unique_ptr<Stream> open(std::string_view method) const;

  std::filesystem::path socket_;
  BranchRef ref_;
  Epoch epoch_{};
  std::string branch_id_;
  // A call takes its stream out of here, and puts it back only if all went well.
  std::unique_ptr<Stream> page_stream_;
  std::unique_ptr<Stream> wal_stream_;
};

}  // namespace varve::client
