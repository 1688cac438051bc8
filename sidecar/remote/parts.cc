// An encrypted object is a run of segments, each sealed under its number. Its record has its size,
// so none can be dropped or moved unnoticed.
#include "sidecar/remote/parts.h"

#include <array>

#include "common/bytes.h"
#include "common/checksum.h"
#include "sidecar/io/cipher.h"
#include "sidecar/io/container.h"
#include "sidecar/io/digest.h"

namespace varve::remote {
namespace {

// A read of a page fetches one or two.
constexpr uint64_t kSegmentBytes = 16 << 10;
constexpr uint64_t kSealedSegmentBytes = kSegmentBytes + io::Cipher::kTagBytes;

uint64_t sealed_size(uint64_t size) {
  return size + round_up(size, kSegmentBytes) / kSegmentBytes * io::Cipher::kTagBytes;
}

class Sealer {
 public:
  Sealer(const ObjectRecord& part, Bucket::Source source)
      : cipher_(part.secret()), left_(part.size()), source_(source) {}

  std::string next(uint64_t size) {
    std::string sealed = std::move(surplus_);
    const uint64_t segments =
        (size - std::min<uint64_t>(size, sealed.size()) + kSealedSegmentBytes - 1) /
        kSealedSegmentBytes;
    const std::string plain =
        segments == 0 ? "" : source_(std::min(left_, segments * kSegmentBytes));
    left_ -= plain.size();
    size_t end = sealed.size();
    sealed.resize(end + sealed_size(plain.size()));
    for (size_t at = 0; at < plain.size(); at += kSegmentBytes, end += kSealedSegmentBytes)
      cipher_.seal(number_++, std::string_view(plain).substr(at, kSegmentBytes), &sealed[end]);
    surplus_ = sealed.substr(size);
    sealed.resize(size);
    return sealed;
  }

 private:
  io::Cipher cipher_;
  uint64_t left_;
  Bucket::Source source_;
  uint64_t number_ = 0;
  std::string surplus_;
};

bool open_segments(const PartRead& read, std::string_view sealed) {
  io::Cipher cipher(read.part->secret());
  std::array<char, kSegmentBytes> edge;
  std::span<char> into = read.into;
  for (uint64_t offset = read.offset; !into.empty();) {
    const std::string_view segment = sealed.substr(0, kSealedSegmentBytes);
    sealed.remove_prefix(segment.size());
    const uint64_t skipped = offset % kSegmentBytes;
    const uint64_t size = segment.size() - io::Cipher::kTagBytes;
    const uint64_t wanted = std::min<uint64_t>(size - skipped, into.size());
    if (!cipher.open(offset / kSegmentBytes, segment, wanted == size ? into.data() : edge.data()))
      return false;
    if (wanted != size) std::copy_n(&edge[skipped], wanted, into.data());
    into = into.subspan(wanted);
    offset += wanted;
  }
  return true;
}

}  // namespace

ObjectRecord put_part(Bucket& bucket, const std::string& key, uint64_t size, bool encrypts,
                      Bucket::Source source) {
  ObjectRecord part;
  part.set_key(key);
  part.set_size(size);
  const auto summed = [&](uint64_t bytes) {
    std::string piece = source(bytes);
    part.set_crc(crc32c(piece, part.crc()));
    return piece;
  };
  if (!encrypts) {
    bucket.put(key, size, summed);
    return part;
  }
  part.set_secret(io::random_bytes(io::Cipher::kKeyBytes));
  Sealer sealer(part, summed);
  bucket.put(key, sealed_size(size), [&](uint64_t bytes) { return sealer.next(bytes); });
  return part;
}

void read_parts(Bucket& bucket, std::span<const PartRead> reads) {
  std::vector<RangeRead> ranges;
  std::vector<std::unique_ptr<char[]>> buffers;  // NOLINT(modernize-avoid-c-arrays): not zeroed.
  for (const auto& [part, offset, into] : reads) {
    ensure(offset + into.size() <= part->size(), "a read lies within its object");
    RangeRead& range = ranges.emplace_back(RangeRead{part->key(), offset, into});
    if (part->secret().empty()) continue;
    range.offset = offset / kSegmentBytes * kSealedSegmentBytes;
    const uint64_t size =
        sealed_size(std::min(part->size(), round_up(offset + into.size(), kSegmentBytes))) -
        range.offset;
    range.into = {buffers.emplace_back(new char[size]).get(), size};
  }
  bucket.read(ranges);
  for (size_t i = 0; i < reads.size(); ++i) {
    if (!reads[i].part->secret().empty() &&
        !open_segments(reads[i], {ranges[i].into.data(), ranges[i].into.size()}))
      io::throw_damaged(bucket.name_of(ranges[i].key), "it fails its authentication");
  }
}

}  // namespace varve::remote
