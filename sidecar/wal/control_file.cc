#include "sidecar/wal/control_file.h"

#include <bit>

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/page.h"

namespace varve::wal {
namespace {

struct Major {
  uint32_t number;
  uint32_t control_version;
  size_t crc_offset;
  uint16_t wal_magic;
};
constexpr std::array kMajors{Major{15, 1300, 288, 0xD110}, Major{16, 1300, 288, 0xD113},
                             Major{17, 1700, 288, 0xD116}, Major{18, 1800, 292, 0xD118}};

// Offsets in ControlFileData, the same in all of those.
enum Offset : size_t {
  kSystemIdentifier = 0,
  kControlVersion = 8,
  kState = 16,
  kCheckpoint = 32,
  kRedo = 40,
  kTimeline = 48,
  kRecoveryState = 136,  // Where a standby or a backup has yet to get to.
  kWalLevel = 172,
  kWalLogHints = 176,
  kLimits = 180,
  kTrackCommitTimestamp = 200,
  kBlockSize = 216,
  kSegmentBlocks = 220,
  kWalBlockSize = 224,
  kWalSegmentSize = 228,
  kChecksumVersion = 252,
};
constexpr uint32_t kStateShutDown = 1;
constexpr uint32_t kStateInProduction = 6;

template <Packed T>
void put(std::string& control_file, size_t offset, const T& value) {
  control_file.replace(offset, sizeof value, bytes_of(value));
}

const Major& find_major(uint32_t number) {
  for (const Major& major : kMajors) {
    if (major.number == number) return major;
  }
  throw Error(Code::kInvalid, "PostgreSQL {} is not supported", number)
      .with_hint("varve works with PostgreSQL 15 to 18.");
}

std::string sealed(std::string control_file, uint32_t pg_major) {
  const size_t size = find_major(pg_major).crc_offset;
  put(control_file, size, crc32c(std::string_view(control_file).substr(0, size)));
  return control_file;
}

}  // namespace

Lsn redo_position(std::string_view control_file) {
  return read_at<Lsn>(control_file, kRedo, "pg_control");
}

void check_major(uint32_t pg_major) { find_major(pg_major); }

ControlFile ControlFile::parse(std::string_view bytes, uint32_t pg_major) {
  const Major& major = find_major(pg_major);
  const auto u8 = [&](size_t offset) { return read_at<uint8_t>(bytes, offset, "pg_control"); };
  const auto u32 = [&](size_t offset) { return read_at<uint32_t>(bytes, offset, "pg_control"); };
  const auto u64 = [&](size_t offset) { return read_at<uint64_t>(bytes, offset, "pg_control"); };

  if (u32(kControlVersion) != major.control_version ||
      u32(major.crc_offset) != crc32c(bytes.substr(0, major.crc_offset))) {
    throw Error(Code::kInvalid, "pg_control is damaged, or is not PostgreSQL {}'s", pg_major);
  }
  if (u32(kBlockSize) != kPageSize || u32(kWalBlockSize) != kWalPageSize ||
      u32(kSegmentBlocks) != kPagesPerSegment) {
    throw Error(Code::kInvalid, "this cluster's block size or segment size is not the default")
        .with_hint("Move it with pg_dump to a PostgreSQL that is built with the default sizes.");
  }
  if (!std::has_single_bit(u32(kWalSegmentSize)) || u32(kWalSegmentSize) < (1 << 20)) {
    throw Error(Code::kInvalid, "pg_control has an impossible WAL segment size");
  }
  return {.system_identifier = u64(kSystemIdentifier),
          .pg_major = pg_major,
          .shut_down = u32(kState) == kStateShutDown,
          .checkpoint = Lsn{u64(kCheckpoint)},

          .redo = Lsn{u64(kRedo)},
          .timeline = u32(kTimeline),
          .data_checksums = u32(kChecksumVersion) != 0,
          .parameters = {read_at<Limits>(bytes, kLimits, "pg_control"), u32(kWalLevel),
                         u8(kWalLogHints), u8(kTrackCommitTimestamp)},
          .wal = {major.wal_magic, u32(kWalSegmentSize)}};
}

std::string with_parameters(std::string control_file, uint32_t pg_major,
                            const Parameters& parameters) {
  ControlFile::parse(control_file, pg_major);
  put(control_file, kLimits, parameters.limits);
  put(control_file, kWalLevel, parameters.wal_level);
  put(control_file, kWalLogHints, static_cast<uint8_t>(parameters.wal_log_hints));
  put(control_file, kTrackCommitTimestamp, static_cast<uint8_t>(parameters.track_commit_timestamp));
  return sealed(std::move(control_file), pg_major);
}

std::string with_checkpoint(std::string control_file, uint32_t pg_major,
                            const Checkpoint& checkpoint) {
  ControlFile::parse(control_file, pg_major);
  put(control_file, kState, kStateInProduction);
  put(control_file, kCheckpoint, checkpoint.start);
  put(control_file, kRedo, checkpoint.contents);
  put(control_file, kRecoveryState, std::array<char, kWalLevel - kRecoveryState>{});
  return sealed(std::move(control_file), pg_major);
}

WalFormat wal_format(uint32_t pg_major, uint64_t segment_size) {
  return {find_major(pg_major).wal_magic, segment_size};
}

}  // namespace varve::wal
