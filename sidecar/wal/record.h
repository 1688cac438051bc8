// The parts of one WAL record.
#pragma once

#include <absl/container/inlined_vector.h>

#include <string>
#include <string_view>

#include "common/page.h"

namespace varve::wal {

// Postgres's resource managers, as far as varve tells them apart.
enum class Manager : uint8_t {
  kXlog = 0,
  kTransaction = 1,
  kStorage = 2,
  kDatabase = 4,
  kTablespace = 5,
  kStandby = 8,
  kHeap2 = 9,
  kHeap = 10,
  kSequence = 15,
};

struct BlockImage {
  std::string_view bytes;  // Empty if there is no image.
  uint16_t hole_offset = 0;
  uint16_t hole_size = 0;
  uint8_t flags = 0;

  bool is_applied() const;
  bool is_compressed() const;
};

struct BlockReference {
  uint8_t id = 0;
  PageKey page;
  bool will_init = false;
  BlockImage image;

  bool ignores_old_contents() const { return will_init || image.is_applied(); }
};

// Views into the record's bytes.
struct DecodedRecord {
  Manager manager{};
  uint8_t info = 0;  // The manager's four bits.
  uint32_t xid = 0;
  absl::InlinedVector<BlockReference, 4> blocks;
  std::string_view main_data;

  // Throws if the record is malformed.
  static DecodedRecord decode(std::string_view record);
  const BlockReference* find_block(uint8_t id) const;
};

// A record of the same kind with just this block's image.
std::string single_image_record(const DecodedRecord& record, const BlockReference& block);

}  // namespace varve::wal
