#pragma once

#include <functional>

#include "sidecar/remote/root.pb.h"

namespace varve::remote {

// In a group, takes a folder's changes to other machines, which keep them until the bucket has
// them. Thread-safe.
class Journal {
 public:
  // Returns when the entry is durable elsewhere. If it throws, the entry may yet be. The change is
  // to be made in the folder after that, and before this is destroyed.
  using Await = std::function<void()>;

  virtual ~Journal() = default;

  virtual Await add(const JournalEntry& entry) = 0;

  virtual Term term() const = 0;
  // The folder has every change before this.
  virtual JournalMark mark() const = 0;
  virtual void note_published(const JournalMark& mark) = 0;

  // False once another member may have become the primary.
  virtual bool is_current() const = 0;
  // Another member has.
  virtual void resign() = 0;
};

}  // namespace varve::remote
