#pragma once

#include <map>
#include <set>

#include "sidecar/remote/stored_file.h"

namespace varve::remote {

// A tenant's folder at one instant. That is what a crash would have left, so it can be opened.
struct Snapshot {
  struct File {
    std::shared_ptr<StoredFile> stored;
    uint64_t size = 0;
    std::shared_ptr<OpenFile> open;    // Until it is uploaded.
    std::shared_ptr<const Copy> copy;  // From then on.

    bool note_upload();
  };

  // Says whether all files are uploaded.
  bool note_uploads();
  // Takes a later snapshot's urgent files, which must be uploaded. The result is as though its
  // other work had lagged. Says whether that could be done.
  bool extend(const Snapshot& later);
  void describe(Root& root) const;
  void note_published() const;

  std::map<std::string, File> files;
  std::set<std::string> directories;
  // The folder's counts of changes, and of log files that were removed before they were published.
  uint64_t changes = 0;
  uint64_t log_gaps = 0;
  // The folders of the branches that it is known to have whole.
  std::set<std::string> branches;
};

}  // namespace varve::remote
