// Takes a source's secrets out of stored skeletons. Later skeletons borrow chunks from earlier
// ones, so the newest is rewritten first, and a chunk that is kept stays at its offset. A crash
// then leaves every skeleton whole.
#include <absl/cleanup/cleanup.h>

#include "common/posix.h"
#include "common/settings.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/io/read_batch.h"

namespace varve::branch {
namespace {

using Piece = SkeletonIndex::Piece;

// A file is told from the bucket's copy of it by its first bytes, so these are replaced.
constexpr uint64_t kSaltedBytes = 64;

bool is_of_source(const SkeletonIndex& index) {
  return std::ranges::count(index.pieces(), kSourceSettingsFile, &Piece::path) > 0;
}

bool is_secret(const Piece& piece, bool of_source) {
  return !piece.directory() && (is_set_aside_from_source(piece.path()) ||
                                (of_source && is_private_to_source(piece.path())));
}

bool has_settings(std::string_view path) {
  return is_main_settings_file(path) || path == kSourceSettingsFile;
}

std::string screened(std::string_view path, const std::string& text) {
  return is_main_settings_file(path) ? settings_for_copies(text) : without_credentials(text);
}

void pad(io::ContainerWriter& file, uint64_t offset) {
  while (file.offset() < offset)
    file.append(std::string(std::min(offset - file.offset(), kSkeletonChunkBytes), '\0'));
}

}  // namespace

// One that is kept only to lend its chunks may have lost those that it borrowed.
SkeletonIndex Skeletons::remains_of(uint64_t number) const {
  SkeletonIndex index = index_of(number);
  const std::lock_guard lock(mutex_);
  const auto is_lost = [&](const Piece& piece) {
    return piece.size() > 0 && !stored_.contains(piece.skeleton());
  };
  auto& pieces = *index.mutable_pieces();
  // This one marks it as a source's.
  for (Piece& piece : pieces) {
    if (!is_lost(piece) || piece.path() != kSourceSettingsFile) continue;
    piece.Clear();
    piece.set_path(kSourceSettingsFile);
  }
  pieces.erase(std::remove_if(pieces.begin(), pieces.end(), is_lost), pieces.end());
  return index;
}

std::map<std::string, std::string> Skeletons::read_settings(const SkeletonIndex& index) const {
  SkeletonIndex settings;
  for (const Piece& piece : index.pieces()) {
    if (has_settings(piece.path())) *settings.add_pieces() = piece;
  }
  std::map<std::string, std::string> files;
  read(settings, [&](const SkeletonPiece& piece) { files[std::string(piece.path)] += piece.data; });
  return files;
}

bool Skeletons::holds_secrets(const SkeletonIndex& index) const {
  const bool of_source = is_of_source(index);
  if (std::ranges::any_of(index.pieces(),
                          [&](const Piece& piece) { return is_secret(piece, of_source); }))
    return true;
  return of_source && std::ranges::any_of(read_settings(index), [](const auto& file) {
           return screened(file.first, file.second) != file.second;
         });
}

void Skeletons::rewrite(uint64_t number, Places& wanted) {
  const SkeletonIndex old = remains_of(number);
  const bool of_source = is_of_source(old);
  SkeletonIndex index = old;
  index.clear_pieces();
  std::vector<std::pair<Piece*, std::string>> moved;
  const auto bytes_at = [this](const Piece& piece) {
    return io::read_bytes(disk_, *disk_.open(path_of(piece.skeleton())), piece.offset(),
                          piece.size());
  };
  for (const Piece& piece : old.pieces()) {
    if (is_secret(piece, of_source) || (of_source && has_settings(piece.path()))) continue;
    Piece& kept = *index.add_pieces() = piece;
    if (piece.size() == 0) continue;
    if (piece.offset() < kSaltedBytes) {
      moved.emplace_back(&kept, bytes_at(piece));
    } else {
      wanted[{piece.skeleton(), piece.offset()}] = piece;
    }
  }
  for (const auto& [path, whole] : read_settings(of_source ? old : SkeletonIndex())) {
    const std::string text = screened(path, whole);
    for (size_t at = 0; at <= text.size(); at += kSkeletonChunkBytes) {
      Piece& piece = *index.add_pieces();
      piece.set_path(path);
      if (at == text.size()) break;
      piece.set_hash(
          hash_chunk(moved.emplace_back(&piece, text.substr(at, kSkeletonChunkBytes)).second));
    }
  }

  const io::Path path = path_of(number);
  const io::Path draft = path.native() + ".tmp";
  io::ContainerWriter file(disk_, draft, kSkeletonFormat);
  file.append(random_id().substr(0, kSaltedBytes - file.offset()));
  for (auto each = wanted.lower_bound({number, 0});
       each != wanted.end() && each->first.first == number; each = wanted.erase(each)) {
    pad(file, each->second.offset());
    file.append(bytes_at(each->second));
  }
  pad(file, kSaltedBytes);
  for (const auto& [piece, data] : moved) {
    piece->set_skeleton(number);
    piece->set_offset(file.offset());
    piece->set_size(data.size());
    file.append(data);
  }
  file.finish(index.SerializeAsString());
  disk_.rename(draft, path);
  disk_.sync_directory(directory_);
  const std::lock_guard lock(mutex_);
  stored_.at(number).size_bytes = file.offset();
}

void Skeletons::screen(bool thorough) {
  std::unique_lock lock(mutex_);
  if ((is_screened_ && !thorough) || stored_.empty()) return;
  std::set<uint64_t> numbers{stored_.begin()->first, stored_.rbegin()->first};
  for (const auto& [number, each] : stored_) {
    if (thorough) numbers.insert(number);
  }
  lock.unlock();
  if (std::ranges::any_of(numbers,
                          [&](uint64_t each) { return holds_secrets(remains_of(each)); })) {
    lock.lock();
    ++last_begun_;
    is_being_rewritten_ = true;
    std::set<uint64_t, std::greater<>> newest_first;
    for (const auto& [number, each] : stored_) newest_first.insert(number);
    lock.unlock();
    const absl::Cleanup end = [this] {
      const std::lock_guard ending(mutex_);
      is_being_rewritten_ = false;
    };
    Places wanted;
    for (const uint64_t number : newest_first) rewrite(number, wanted);
  }
  lock.lock();
  is_screened_ = true;
}

}  // namespace varve::branch
