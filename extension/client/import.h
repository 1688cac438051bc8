#pragma once

#include "extension/client/sidecar.h"

namespace varve::client {

// Streams a running cluster to the sidecar. Nothing is tried twice.
class Import {
 public:
  struct Header {
    std::string pg_bindir;
    uint32_t pg_major = 0;
    std::string control_file;
    std::string token;
  };

  Import(const Target& target, const Header& header, Patience& patience);
  ~Import();

  void add_wal(Lsn lsn, std::string_view bytes, Patience& patience);
  void add_pages(const PageKey& first, std::string_view pages, Patience& patience);
  void add_skeleton_piece(const SkeletonPiece& piece, Patience& patience);
  void finish(Lsn end, Patience& patience);

 private:
  std::unique_ptr<Stream> stream_;
};

}  // namespace varve::client
