// The two ways in which pages and WAL travel: over common/channel.h, or in a gRPC stream.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "common/channel.h"
#include "extension/client/link.h"
#include "extension/client/varve.pb.h"

namespace varve::client {

// Fills the buffer, which lies within one segment.
using WalReader = std::function<void(Lsn, std::span<char>)>;

// Carries AppendWal's messages. After it has thrown, it is of no more use.
class WalLink {
 public:
  virtual ~WalLink() = default;

  // If so, it carries only WAL that is in the ring, and send() does not call `read`.
  virtual bool shares_ring() const = 0;
  virtual void send(const channel::Append& request, const WalReader& read, WaitPolicy& policy) = 0;
  virtual channel::Appended receive(WaitPolicy& policy) = 0;
};

// Null if the sidecar offers no channel, or this process cannot reach it.
std::unique_ptr<Link> open_page_channel(const fs::path& sidecar, const v1::Branch& branch,
                                        bool exact, WaitPolicy& policy);
std::unique_ptr<WalLink> open_wal_channel(const fs::path& sidecar, const v1::Branch& branch,
                                          const UniqueFd& ring, WaitPolicy& policy);

// These work with any sidecar.
std::unique_ptr<Link> open_page_stream(const fs::path& sidecar, const v1::Branch& branch,
                                       bool exact);
std::unique_ptr<WalLink> open_wal_stream(const fs::path& sidecar, const v1::Branch& branch);

}  // namespace varve::client
