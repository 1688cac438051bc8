#include "sidecar/wal/record.h"

#include "common/bytes.h"
#include "sidecar/wal/framing.h"

namespace varve::wal {
namespace {

// What follows a record's header begins with one of these, or with a block's id.
constexpr uint8_t kMaxBlockId = 32;
constexpr uint8_t kTopLevelXid = 252;
constexpr uint8_t kOrigin = 253;
constexpr uint8_t kLongMainData = 254;
constexpr uint8_t kShortMainData = 255;

constexpr uint8_t kForkMask = 0x0F;
constexpr uint8_t kHasImage = 0x10;
constexpr uint8_t kWillInit = 0x40;
constexpr uint8_t kSameRelation = 0x80;

constexpr uint8_t kImageHasHole = 0x01;
constexpr uint8_t kImageApply = 0x02;
constexpr uint8_t kImageCompressed = 0x1C;

struct PayloadSizes {
  uint16_t image = 0;
  uint16_t data = 0;
};

[[noreturn]] void malformed(const char* how) {
  throw Error(Code::kDamaged, "a WAL record is malformed: {}", how);
}

uint16_t read_image_header(ByteReader& reader, BlockImage& image) {
  const auto size = reader.read<uint16_t>();
  image.hole_offset = reader.read<uint16_t>();
  image.flags = reader.read<uint8_t>();
  if (size == 0 || size > kPageSize) malformed("an image has an impossible size");
  if (!image.is_compressed()) {
    image.hole_size = kPageSize - size;
  } else if ((image.flags & kImageHasHole) != 0) {
    image.hole_size = reader.read<uint16_t>();
  }
  if (image.hole_offset + image.hole_size > static_cast<int>(kPageSize)) {
    malformed("an image's hole lies outside its page");
  }
  return size;
}

PayloadSizes read_block_header(ByteReader& reader, uint8_t id, DecodedRecord& record) {
  if (id > kMaxBlockId || (!record.blocks.empty() && id <= record.blocks.back().id)) {
    malformed("its blocks are out of order");
  }
  BlockReference block{.id = id};
  const auto flags = reader.read<uint8_t>();
  block.page.file.fork = static_cast<Fork>(flags & kForkMask);
  block.will_init = (flags & kWillInit) != 0;

  PayloadSizes sizes{.data = reader.read<uint16_t>()};
  if ((flags & kHasImage) != 0) sizes.image = read_image_header(reader, block.image);
  if ((flags & kSameRelation) == 0) {
    block.page.file.relation = reader.read<RelationId>();
  } else if (record.blocks.empty()) {
    malformed("its first block names no relation");
  } else {
    block.page.file.relation = record.blocks.back().page.file.relation;
  }
  block.page.block = reader.read<uint32_t>();
  if (block.page.block == UINT32_MAX) malformed("it names an impossible block");
  record.blocks.push_back(block);
  return sizes;
}

}  // namespace

bool BlockImage::is_applied() const { return (flags & kImageApply) != 0; }
bool BlockImage::is_compressed() const { return (flags & kImageCompressed) != 0; }

DecodedRecord DecodedRecord::decode(std::string_view record) {
  ByteReader reader(record, "a WAL record");
  const auto header = reader.read<RecordHeader>();
  DecodedRecord decoded;  // With braces, all the room for blocks would be cleared.
  decoded.manager = Manager{header.manager};
  decoded.info = header.info & 0xF0;
  decoded.xid = header.xid;

  // All the headers come first, and then the payloads that they announce.
  absl::InlinedVector<PayloadSizes, 4> sizes;
  uint64_t announced = 0;
  uint32_t main_size = 0;
  while (main_size == 0 && reader.rest().size() > announced) {
    const auto id = reader.read<uint8_t>();
    if (id == kShortMainData) {
      main_size = reader.read<uint8_t>();
    } else if (id == kLongMainData) {
      main_size = reader.read<uint32_t>();
    } else if (id == kOrigin) {
      reader.read<uint16_t>();
    } else if (id == kTopLevelXid) {
      reader.read<uint32_t>();
    } else {
      sizes.push_back(read_block_header(reader, id, decoded));
      announced += sizes.back().image + sizes.back().data;
    }
  }
  if (reader.rest().size() != announced + main_size) malformed("its sizes do not add up");
  for (size_t i = 0; i < sizes.size(); ++i) {
    decoded.blocks[i].image.bytes = reader.take(sizes[i].image);
    reader.take(sizes[i].data);
  }
  decoded.main_data = reader.rest();
  return decoded;
}

const BlockReference* DecodedRecord::find_block(uint8_t id) const {
  for (const BlockReference& block : blocks) {
    if (block.id == id) return &block;
  }
  return nullptr;
}

std::string single_image_record(const DecodedRecord& record, const BlockReference& block) {
  const BlockImage& image = block.image;
  std::string body;
  append(body, uint8_t{0});
  append(body, static_cast<uint8_t>(static_cast<uint8_t>(block.page.file.fork) | kHasImage));
  append(body, uint16_t{0});
  append(body, static_cast<uint16_t>(image.bytes.size()));
  append(body, image.hole_offset);
  append(body, image.flags);
  if (image.is_compressed() && (image.flags & kImageHasHole) != 0) append(body, image.hole_size);
  append(body, block.page.file.relation);
  append(body, block.page.block);
  body.append(image.bytes);

  // Redo checks neither the link nor the checksum.
  const RecordHeader header{.total_size = static_cast<uint32_t>(sizeof(RecordHeader) + body.size()),
                            .xid = record.xid,
                            .info = record.info,
                            .manager = static_cast<uint8_t>(record.manager)};
  return body.insert(0, bytes_of(header));
}

}  // namespace varve::wal
