#pragma once

#include "common/skeleton_copier.h"
#include "extension/client/session.h"

namespace varve::start {

// varve.checkpoint_distance. 0 leaves checkpoints to Postgres.
extern int checkpoint_distance_mb;

// A new directory replays all WAL since the last skeleton's checkpoint, so this bounds a start.
void checkpoint_if_beyond(uint64_t bytes, bool wait);

// Applies varve.checkpoint_distance. A server that has fallen quiet does not wait for all of it,
// since a checkpoint then holds nobody up.
class CheckpointPacer {
 public:
  void step();

 private:
  Lsn busy_until_;
  std::chrono::steady_clock::time_point busy_at_;
};

std::string read_control_file();
// For this server's directory.
SkeletonCopier make_skeleton_copier();
// Throws kCancelled if the copy would not do, and another try may.
void copy_skeleton(SkeletonCopier& copier, const std::string& control_file,
                   const SkeletonCopier::Sink& sink);
// Writes kSourceSettingsFile.
void save_portable_settings();

// Sends the sidecar a skeleton after each checkpoint, and soon after a change that writes no WAL.
class SkeletonUploader {
 public:
  SkeletonUploader();

  void upload_if_due(client::WaitPolicy& policy);
  // The configuration was reloaded, perhaps from files that we do not watch.
  void force() { uploaded_ = {}; }

 private:
  // What the last skeleton was taken for.
  struct Occasion {
    Lsn checkpoint;
    std::string settings_and_slots;
    std::string slot_positions;
    uint64_t wanted = 0;
  };

  static Occasion look();

  SkeletonCopier copier_;
  Occasion uploaded_;
  std::chrono::steady_clock::time_point uploaded_at_;
};

}  // namespace varve::start
