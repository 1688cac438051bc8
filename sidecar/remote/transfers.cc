#include "sidecar/remote/transfers.h"

#include <thread>

#include "common/bytes.h"
#include "common/checksum.h"
#include "sidecar/io/aligned_buffer.h"
#include "sidecar/io/background.h"
#include "sidecar/io/container.h"
#include "sidecar/io/file_view.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/io/scheduler.h"
#include "sidecar/remote/stub.h"

namespace varve::remote {
namespace {

// Up to this size, a file lies in the root itself.
constexpr uint64_t kInlineBytes = 8 << 10;
// Takes in a log file's salt.
constexpr uint64_t kBeginningBytes = 64;
constexpr int kPartsBeforeJoining = 4;
constexpr uint64_t kDownloadPieceBytes = 4 << 20;

// Returns where the next part begins. It replaces those before it that are not much larger, so that
// a file which grows by little at a time has few.
uint64_t join_last_parts(Copy& copy, uint64_t size) {
  auto& parts = *copy.record.mutable_parts();
  uint64_t from = 0;
  for (const ObjectRecord& part : parts) from += part.size();
  while (parts.size() > kPartsBeforeJoining && parts.rbegin()->size() <= 2 * (size - from)) {
    from -= parts.rbegin()->size();
    parts.RemoveLast();
    copy.holds.pop_back();
  }
  return from;
}

void check(Tier& tier, StoredFile& stored, const io::File& file, uint64_t from, uint64_t size) {
  if (tier.check == nullptr) return;
  try {
    if (file.size() < size) io::throw_damaged(file, "it was cut short");
    io::FileView view(tier.local, file, size);
    tier.check(view, file.name(), stored, from);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged) throw;
    const auto damage =
        std::make_shared<const std::string>(fmt::format("{}, so it is not uploaded", error.what()));
    stored.damage = damage;
    throw Error(Code::kDamaged, "{}", *damage).with_hint("Run \"varve verify\".");
  }
  stored.damage.store({});
}

void add_part(Tier& tier, Objects::Hold key, const io::File& file, uint64_t offset, uint64_t size,
              Copy& copy) {
  const uint64_t part_size = size - offset;
  *copy.record.add_parts() =
      put_part(tier.bucket, *key, part_size, tier.options.keys.encrypts(), [&](uint64_t bytes) {
        return io::read_bytes(tier.local, file, std::exchange(offset, offset + bytes), bytes);
      });
  tier.traffic.uploaded_bytes += part_size;
  copy.holds.push_back(std::move(key));
}

void read_piece(Tier& tier, const PartRead& read) {
  read_parts(tier.bucket, {&read, 1});
  tier.traffic.downloaded_bytes += read.into.size();
}

void require_checksum(Tier& tier, const ObjectRecord& part, uint32_t crc) {
  if (crc != part.crc())
    io::throw_damaged(tier.bucket.name_of(part.key()), "it fails its checksum");
}

// Passes the file in order. What it passes is right only if it then does not throw.
void read_whole(Tier& tier, const FileRecord& record,
                absl::FunctionRef<void(std::string_view)> sink) {
  std::string piece;
  for (const ObjectRecord& part : record.parts()) {
    uint32_t crc = 0;
    for (uint64_t offset = 0; offset < part.size(); offset += piece.size()) {
      piece.resize(std::min(kDownloadPieceBytes, part.size() - offset));
      read_piece(tier, {&part, offset, piece});
      crc = crc32c(piece, crc);
      sink(piece);
    }
    require_checksum(tier, part, crc);
  }
}

}  // namespace

Copy encrypted_copy(Tier& tier, Objects& objects, Copy copy, const std::string& name) {
  for (size_t i = 0; i < copy.holds.size(); ++i) {
    const ObjectRecord plain = copy.record.parts(static_cast<int>(i));
    if (!plain.secret().empty()) continue;
    Objects::Hold key = objects.hold_new(io::Path(name).filename());
    uint64_t offset = 0;
    const ObjectRecord sealed =
        put_part(tier.bucket, *key, plain.size(), true, [&](uint64_t bytes) {
          std::string piece(bytes, '\0');
          read_piece(tier, {&plain, std::exchange(offset, offset + bytes), piece});
          return piece;
        });
    tier.traffic.uploaded_bytes += plain.size();
    require_checksum(tier, plain, sealed.crc());
    *copy.record.mutable_parts(static_cast<int>(i)) = sealed;
    copy.holds[i] = std::move(key);
  }
  return copy;
}

void upload(Tier& tier, Objects& objects, const OpenFile& file, uint64_t size,
            const std::string& name) {
  const io::Unlimited unlimited;
  StoredFile& stored = file.stored();
  const std::lock_guard lock(stored.upload_mutex);
  const auto earlier = stored.copy.load();
  if (earlier && earlier->record.size() >= size) return;
  const auto local = file.local();
  ensure(local != nullptr, "a file is uploaded before it is evicted");

  auto copy = earlier ? std::make_shared<Copy>(*earlier) : std::make_shared<Copy>();
  FileRecord& record = copy->record;
  record.set_size(size);
  const uint64_t from = join_last_parts(*copy, size);
  check(tier, stored, *local, from, size);
  if (size <= kInlineBytes) {
    record.set_contents(io::read_bytes(tier.local, *local, 0, size));
  } else {
    record.clear_contents();
    record.set_beginning(io::read_bytes(tier.local, *local, 0, kBeginningBytes));
    add_part(tier, objects.hold_new(io::Path(name).filename()), *local, from, size, *copy);
  }
  if (can_be_evicted(stored.role, size)) {
    choose_edges(record,
                 stored.role == Role::kIndexed ? io::trailer_offset(tier.local, *local) : size);
    record.set_edges_crc(crc32c(read_edges(tier.local, *local, record)));
  }
  stored.copy = copy;
}

bool is_copy_of(io::Disk& disk, const io::File& file, const FileRecord& record) {
  return !record.parts().empty() && file.size() >= record.size() &&
         io::read_bytes(disk, file, 0, kBeginningBytes) == record.beginning();
}

bool has_bytes_of(io::Disk& disk, const io::File& file, const FileRecord& record) {
  const std::string bytes = io::read_bytes(disk, file, 0, std::min(file.size(), record.size()));
  std::string_view rest = bytes;
  for (const ObjectRecord& part : record.parts()) {
    if (crc32c(rest.substr(0, part.size())) != part.crc()) return false;
    rest.remove_prefix(std::min<uint64_t>(part.size(), rest.size()));
  }
  return rest == record.contents();
}

void plan_reads(const FileRecord& record, uint64_t offset, std::span<char> into,
                std::vector<PartRead>& reads) {
  if (record.parts().empty())
    into = into.subspan(record.contents().copy(into.data(), into.size(), offset));
  for (const ObjectRecord& part : record.parts()) {
    if (offset < part.size() && !into.empty()) {
      const uint64_t size = std::min<uint64_t>(into.size(), part.size() - offset);
      reads.push_back({&part, offset, into.first(size)});
      into = into.subspan(size);
    }
    offset -= std::min(offset, part.size());
  }
  ensure(into.empty(), "a file's parts cover it");
}

void check_objects(Tier& tier, const FileRecord& record) {
  read_whole(tier, record, [](std::string_view) {});
}

void download(Tier& tier, const FileRecord& record, const io::Path& path) {
  const io::Unlimited unlimited;
  const auto file = tier.local.create(path);
  const auto share = tier.local.share_of(path);
  const size_t alignment = tier.local.alignment();
  const io::AlignedBuffer buffer(std::clamp<uint64_t>(record.size(), 1, kDownloadPieceBytes),
                                 alignment);
  uint64_t written = 0;
  size_t buffered = 0;
  const auto write = [&] {
    const size_t padded = round_up(buffered, alignment);
    std::fill(buffer.data() + buffered, buffer.data() + padded, 0);
    file->write(written, buffer.view().substr(0, padded));
    written += std::exchange(buffered, 0);
    if (share) std::this_thread::sleep_until(share->note_download(padded));
  };
  const auto append = [&](std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t copied = bytes.copy(buffer.data() + buffered, buffer.size() - buffered);
      bytes.remove_prefix(copied);
      buffered += copied;
      if (buffered == buffer.size()) write();
    }
  };
  append(record.contents());
  read_whole(tier, record, append);
  write();
  ensure(written >= record.size(), "a file's parts cover it");
  file->resize(record.size());
  file->sync();
}

}  // namespace varve::remote
