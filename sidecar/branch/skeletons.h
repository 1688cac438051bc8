// A branch's skeletons. Each file holds only the chunks that the one before it lacked.
// See docs/internals/formats/skeleton.md.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include <memory>
#include "common/lsn.h"
#include "common/skeleton_copier.h"
#include "sidecar/metadata/files.h"
#include "sidecar/store/key.h"

namespace varve::branch {

// Throws unless the path is relative and stays inside its directory.
void check_skeleton_path(std::string_view path);

inline constexpr io::Format kSkeletonFormat{"VARVESKL", 1, "skeleton"};

class Skeletons {
 public:
  // Leaves nothing behind unless it is committed.
  class Upload {
   public:
    explicit Upload(Skeletons& skeletons);
    Upload(const Upload&) = delete;
    Upload& operator=(const Upload&) = delete;
    ~Upload();

    void add(const SkeletonPiece& piece);
    void commit(Lsn end, Lsn wanted);
    uint64_t size_bytes() const { return file_.offset(); }

   private:
    bool is_intact(const SkeletonIndex::Piece& stored, std::string_view data) const;

    Skeletons& skeletons_;
    std::shared_ptr<void> counted_;
    uint64_t number_;
    io::Path draft_;
    std::map<std::string, SkeletonIndex::Piece, std::less<>> chunks_;  // By hash.
    SkeletonIndex index_;
    size_t index_bytes_ = 0;
    io::ContainerWriter file_;
  };

  Skeletons(io::Disk& disk, io::Path directory);

  // The newest that can start a server at `lsn`, if there is one.
  std::optional<SkeletonIndex> find(Lsn lsn) const;
  // Passes every piece, with its data.
  void read(const SkeletonIndex& index, const SkeletonCopier::Sink& sink) const;

  // Reads and checks one file. The chunks that it borrows are left to their own.
  static void check(io::Disk& disk, const io::Path& path);
  // Keeps what it takes to start a server anywhere in these ranges.
  void collect(std::span<const store::LsnRange> retained);
  // Rewrites those that hold a source's secrets, as version 1 of the format first did, and then
  // cancels the uploads that are under way. Unless `thorough`, it looks once, at the first and the
  // last. In skeleton_screening.cc.
  void screen(bool thorough);
  uint64_t size_bytes() const;
  // Whether any has been begun after the first.
  bool has_grown() const;

 private:
  struct Stored {
    Lsn end;
    uint64_t size_bytes = 0;
  };

  io::Path path_of(uint64_t number, Lsn end) const;
  io::Path path_of(uint64_t number) const;
  uint64_t next_number();
  SkeletonIndex index_of(uint64_t number) const;
  SkeletonIndex remains_of(uint64_t number) const;
  std::map<std::string, std::string> read_settings(const SkeletonIndex& index) const;
  bool holds_secrets(const SkeletonIndex& index) const;
  // `wanted` gathers the chunks that stay where they are, by skeleton and offset.
  using Places = std::map<std::pair<uint64_t, uint64_t>, SkeletonIndex::Piece>;
  void rewrite(uint64_t number, Places& wanted);

  io::Disk& disk_;
  io::Path directory_;
  mutable std::mutex mutex_;
  std::map<uint64_t, Stored> stored_;  // By number, which is also the order of their ends.
  uint64_t last_begun_ = 0;
  bool is_screened_ = false;
  bool is_being_rewritten_ = false;
  std::shared_ptr<void> uploads_ = std::make_shared<char>();  // Each under way has a copy.
};

}  // namespace varve::branch
