#pragma once

#include "common/redo_protocol.h"
#include "extension/pg/storage_manager.h"

namespace varve::redo {

// Runs Postgres's redo on one page at a time.
//
// It is also the storage manager: a disk that holds only that page. Every other block appears newer
// than any record, so redo leaves it alone.
class Replayer final : public pg::StorageManager {
 public:
  // Call once the process can use buffers.
  void start();

  // A null `base` means zeros.
  void begin(const redo_protocol::Job& job, const char* base);
  void apply(const redo_protocol::Record& record, const char* bytes);
  void finish(std::string& out);

  bool read(SMgrRelation relation, ForkNumber fork, BlockNumber first,
            std::span<char* const> pages) override;
  bool write(SMgrRelation relation, ForkNumber fork, BlockNumber first,
             std::span<const char* const> pages, bool unbuffered) override;
  bool extend(SMgrRelation, ForkNumber, BlockNumber, BlockNumber, const char*) override {
    return true;
  }
  bool prefetch(SMgrRelation, ForkNumber, BlockNumber, BlockNumber) override { return true; }
  bool is_plain_file(SMgrRelation, ForkNumber) override { return false; }
  void create(SMgrRelation, ForkNumber, bool) override {}
  void unlink(const pg::BackendLocator&, ForkNumber, bool) override {}
  void truncate(SMgrRelation, ForkNumber, BlockNumber, BlockNumber) override {}
  bool exists(SMgrRelation, ForkNumber) override { return true; }
  BlockNumber size(SMgrRelation, ForkNumber) override { return MaxBlockNumber; }

  // For an error message.
  std::string describe_position() const;

 private:
  void decode(const redo_protocol::Record& record, const char* bytes);
  void redirect_blocks();
  void truncate_map();

  redo_protocol::Job job_{};
  PageKey target_;
  PGAlignedBlock evicted_target_{};
  PGAlignedBlock bystander_{};
  XLogReaderState* reader_ = nullptr;
  std::vector<uint64_t> decoded_;
  MemoryContext memory_ = nullptr;
};

}  // namespace varve::redo
