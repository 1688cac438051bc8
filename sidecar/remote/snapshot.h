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
  // What keeps one of its files from being uploaded, or nothing.
  std::string damage() const;
  // Takes a later snapshot's urgent files, which must be uploaded. If it can, it takes all but the
  // indexed files and manifests of the folders that it has. The result is as though that work had
  // lagged. No log file may have been removed before it was published.
  void extend(const Snapshot& later);

  void describe(Root& root) const;
  void note_published() const;

  std::map<std::string, File> files;
  std::set<std::string> directories;
  uint64_t changes = 0;  // The folder's count.
  JournalMark mark;      // In a group.

  // The folders of the branches that it is known to have whole.
  std::set<std::string> branches;
};

}  // namespace varve::remote
