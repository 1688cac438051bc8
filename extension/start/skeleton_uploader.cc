#include "extension/start/skeleton_uploader.h"

#include <fcntl.h>

#include "common/data_directory.h"
#include "common/posix.h"
#include "common/settings.h"
#include "extension/cache/hold.h"
#include "extension/pg/guard.h"
#include "extension/pg/live_copy.h"
#include "extension/pg/shared_memory.h"
#include "extension/smgr/lazy_checkpoint.h"
#include "extension/start/local_wal.h"
#include "extension/start/slot_guard.h"

extern "C" {
#include <postmaster/bgwriter.h>
#include <postmaster/syslogger.h>
}

namespace varve::start {
namespace {

// A busy slot moves all the time.
constexpr std::chrono::seconds kSlotPositionInterval{3};

// A server is quiet if it writes less than this in that time.
constexpr uint64_t kQuietBytes = 64 << 10;
constexpr std::chrono::seconds kQuietTime{1};
constexpr uint64_t kQuietDistanceDivisor = 16;

Lsn checkpoint_in(std::string_view control_file) {
  return read_at<Lsn>(control_file, offsetof(ControlFileData, checkPoint), kControlFile);
}

// Recovery cannot bear a copy of these that was made while they came or went.
std::string slots_and_prepared_transactions() {
  std::string all;
  for (const auto& slot : fs::directory_iterator("pg_replslot")) all += slot.path();
  for (const auto& file : fs::directory_iterator("pg_twophase")) all += file_stamp(file);
  return all;
}

std::string log_directory() {
  const fs::path path = (fs::path(DataDir) / Log_directory / "").lexically_normal();
  return path.parent_path().lexically_relative(DataDir);
}

}  // namespace

int checkpoint_distance_mb = 256;

void checkpoint_if_beyond(uint64_t bytes, bool wait) {
  if (GetXLogInsertRecPtr() - GetRedoRecPtr() <= bytes) return;
  smgr::make_next_checkpoint_lazy();
  // Forced, since Postgres takes itself for idle if all that WAL came during the last checkpoint.
  const int flags = CHECKPOINT_IMMEDIATE | CHECKPOINT_FORCE | (wait ? CHECKPOINT_WAIT : 0);
  pg::call([&] { RequestCheckpoint(flags); });
}

void CheckpointPacer::step() {
  const auto time = std::chrono::steady_clock::now();
  if (const Lsn end{GetXLogInsertRecPtr()}; end > busy_until_ + kQuietBytes) {
    busy_until_ = end;
    busy_at_ = time;
  }
  const uint64_t distance = static_cast<uint64_t>(checkpoint_distance_mb) << 20;
  if (distance == 0) return;
  checkpoint_if_beyond(time < busy_at_ + kQuietTime ? distance : distance / kQuietDistanceDivisor,
                       false);
}

std::string read_control_file() {
  const PlainFile file(kControlFile, O_RDONLY);
  std::string bytes(PG_CONTROL_FILE_SIZE, '\0');
  const pg::LockGuard lock(ControlFileLock, LW_SHARED);
  file.read(0, bytes);
  return bytes;
}

SkeletonCopier make_skeleton_copier() { return {DataDir, log_directory()}; }

void copy_skeleton(SkeletonCopier& copier, const std::string& control_file,
                   const SkeletonCopier::Sink& sink) {
  const std::string fragile = slots_and_prepared_transactions();
  copier.copy(control_file, sink);
  if (slots_and_prepared_transactions() != fragile) {
    throw Error(Code::kCancelled, "a slot or a prepared transaction changed during the copy");
  }
  // Redo of a database's copy reads the source as it finds it. Postgres checkpoints before the
  // source can change, so a copy that saw no checkpoint has the source as the record needs it.
  if (checkpoint_in(read_control_file()) != checkpoint_in(control_file)) {
    throw Error(Code::kCancelled, "a checkpoint overtook the copy");
  }
}

void save_portable_settings() {
  std::string text;
  for (const auto& [name, value] : pg::all_settings()) {
    if (is_portable_setting(name)) text += setting_line(name, value);
  }
  replace_file_durably(kSourceSettingsFile, without_credentials(text));
}

SkeletonUploader::SkeletonUploader() : copier_(make_skeleton_copier()) {}

SkeletonUploader::Occasion SkeletonUploader::look() {
  Occasion now{.checkpoint = checkpoint_in(read_control_file()), .wanted = skeletons_wanted()};
  for (const auto& entry : fs::directory_iterator(".")) {
    if (entry.path().extension() == ".conf") now.settings_and_slots += file_stamp(entry);
  }
  for (const auto& slot : fs::directory_iterator("pg_replslot")) {
    now.settings_and_slots += slot.path();
    now.slot_positions += file_stamp(slot.path() / "state");
  }
  return now;
}

void SkeletonUploader::upload_if_due(client::WaitPolicy& policy) {
  Occasion now = look();
  const auto time = std::chrono::steady_clock::now();
  if (now.checkpoint == uploaded_.checkpoint && now.wanted == uploaded_.wanted &&
      now.settings_and_slots == uploaded_.settings_and_slots &&
      (now.slot_positions == uploaded_.slot_positions ||
       time < uploaded_at_ + kSlotPositionInterval)) {
    return;
  }
  if (uploaded_.checkpoint == Lsn{} && fs::exists(kSourceSettingsFile)) save_portable_settings();
  const auto copy = [&](const SkeletonCopier::Sink& sink) {
    const std::string control_file = read_control_file();
    const auto wanted = oldest_wanted_wal();  // Before the copy, as slots only move forward.
    copy_skeleton(copier_, control_file, sink);
    return client::SkeletonEnd{cache::flush_wal(), wanted};
  };
  try {
    client::sidecar().put_skeleton(copy, policy);
  } catch (...) {
    copier_.forget();
    throw;
  }
  note_skeleton(now.wanted);
  uploaded_ = std::move(now);
  uploaded_at_ = time;
}

}  // namespace varve::start
