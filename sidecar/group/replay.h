// The journal as bytes: each entry is its size, and then a remote::JournalEntry.
#pragma once

#include <map>

#include "sidecar/remote/root.pb.h"
#include "sidecar/wal/log.h"

namespace varve::group {

std::string encode_entry(const remote::JournalEntry& entry);

// Lays the end of a journal over a folder that has some of those changes already.
class Replay {
 public:
  Replay(io::Disk& disk, io::Path directory) : disk_(disk), directory_(std::move(directory)) {}

  // In pieces of any size. An entry that is never finished was never acknowledged.
  void add(std::string_view bytes);
  void finish();

 private:
  struct OpenLog {
    std::unique_ptr<wal::Log> log;
    // Spans that are gathered for one sync.
    std::optional<wal::Span> gathered;
    // The last one, which the primary may have failed to write, and then replaces.
    std::optional<wal::Span> last;
  };

  void apply(remote::JournalEntry& entry);
  void put(const io::Path& path, const remote::JournalEntry& piece);
  void remove(const io::Path& path);
  // Keeps the log's last span if it ends at or before `head`, and else drops it.
  void settle_last(OpenLog& open, const io::Path& path, Lsn head);

  io::Disk& disk_;
  io::Path directory_;
  std::string unread_;
  std::map<io::Path, OpenLog> logs_;
  std::map<io::Path, std::unique_ptr<io::File>> drafts_;
};

}  // namespace varve::group
