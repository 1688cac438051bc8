// The smgr hook that Postgres lacks, the same for every version.
#pragma once

#include "extension/pg/postgres.h"

namespace varve::pg {

// Its methods may throw. read, write, extend and prefetch say whether they did the work; if not,
// md.c does.
class StorageManager {
 public:
  virtual bool read(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                    std::span<char* const> pages) = 0;
  // `unbuffered` writes come from bulk loaders, and may lie beyond the end.
  virtual bool write(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                     std::span<const char* const> pages, bool unbuffered) = 0;
  // A null `page` means zeros, and only then may `count` be more than 1.
  virtual bool extend(SMgrRelation relation, ForkNumber fork, BlockNumber first, BlockNumber count,
                      const char* page) = 0;
  virtual bool prefetch(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                        BlockNumber count) = 0;
  // Whether writeback requests mean anything to md.c.
  virtual bool is_plain_file(SMgrRelation relation, ForkNumber fork) = 0;

  // These do md.c's work unless overridden.
  virtual void create(SMgrRelation relation, ForkNumber fork, bool in_redo);
  virtual void unlink(const BackendLocator& locator, ForkNumber fork, bool in_redo);
  virtual void truncate(SMgrRelation relation, ForkNumber fork, BlockNumber old_blocks,
                        BlockNumber blocks);
  virtual bool exists(SMgrRelation relation, ForkNumber fork);
  virtual BlockNumber size(SMgrRelation relation, ForkNumber fork);

 protected:
  ~StorageManager() = default;
};

// Puts `manager` in md.c's place, after proving that each of Postgres's calls will reach it.
// Shared memory must exist.
void install(StorageManager& manager);

// These go straight to a relation's own file.
void read_plain_page(SMgrRelation relation, ForkNumber fork, BlockNumber block, char* page);
void write_plain_page(SMgrRelation relation, ForkNumber fork, BlockNumber block, const char* page);

}  // namespace varve::pg
