// Room that is kept back on the sidecar's disk. When that is full, it takes a little space to start
// the sidecar, to start a redo worker, and to delete a branch.
#pragma once

#include "sidecar/io/disk.h"

namespace varve::io {

// While one lives on a disk that is nearly full, the room is free for its thread's use.
class Reserve {
 public:
  // Until this is called, there is no reserve.
  static void keep_in(const Path& file);
  // Throws if the room that there is belongs to another thread.
  static void check_write(const std::string& name);

  Reserve();
  Reserve(const Reserve&) = delete;
  Reserve& operator=(const Reserve&) = delete;
  // Takes back as much as there is.
  ~Reserve();
};

}  // namespace varve::io
