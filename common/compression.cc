#include "common/compression.h"

#include <lz4.h>
#include <zstd.h>

#include <memory>

#include "common/bytes.h"

namespace varve {
namespace {

constexpr size_t kWorthCompressingBytes = 128;
constexpr int kZstdLevel = 1;
constexpr int kLz4Haste = 8;
// zstd can say 128 kB in four bytes.
constexpr uint64_t kMaxRatio = 1 << 15;

// Returns the size, or 0 if it does not fit.
size_t compress_into(Codec codec, Effort effort, std::string_view bytes, char* into, size_t room) {
  if (codec == Codec::kLz4) {
    return LZ4_compress_fast(bytes.data(), into, static_cast<int>(bytes.size()),
                             static_cast<int>(room), effort == Effort::kLeast ? kLz4Haste : 1);
  }
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  const size_t size =
      ZSTD_compressCCtx(context.get(), into, room, bytes.data(), bytes.size(), kZstdLevel);
  return ZSTD_isError(size) != 0 ? 0 : size;
}

bool decompress_into(Codec codec, std::string_view bytes, std::string& into) {
  if (codec == Codec::kLz4) {
    return LZ4_decompress_safe(bytes.data(), into.data(), static_cast<int>(bytes.size()),
                               static_cast<int>(into.size())) == std::ssize(into);
  }
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  return codec == Codec::kZstd && ZSTD_decompressDCtx(context.get(), into.data(), into.size(),
                                                      bytes.data(), bytes.size()) == into.size();
}

}  // namespace

void compress(Codec codec, std::string_view bytes, std::string& out, Effort effort) {
  const size_t start = out.size();
  if (codec != Codec::kNone && bytes.size() >= kWorthCompressingBytes) {
    append(out, codec);
    append_varint(out, bytes.size());
    const size_t body = out.size();
    const size_t room = bytes.size() - bytes.size() / 16;
    out.resize(body + room);
    if (const size_t size = compress_into(codec, effort, bytes, out.data() + body, room);
        size > 0) {
      out.resize(body + size);
      return;
    }
    out.resize(start);
  }
  append(out, Codec::kNone);
  out.append(bytes);
}

std::string_view decompress(std::string_view packed, std::string& scratch, std::string_view what) {
  ByteReader reader(packed, what);
  const auto codec = reader.read<Codec>();
  if (codec == Codec::kNone) return reader.rest();
  const uint64_t size = reader.read_varint();
  const bool is_possible = size <= std::min<uint64_t>(INT32_MAX, kMaxRatio * reader.rest().size());
  if (is_possible) scratch.resize(size);
  if (!is_possible || !decompress_into(codec, reader.rest(), scratch)) {
    throw Error(Code::kDamaged, "\"{}\" is damaged: it does not decompress", what);
  }
  return scratch;
}

}  // namespace varve
