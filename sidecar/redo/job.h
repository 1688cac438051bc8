#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/lsn.h"
#include "common/page.h"

namespace varve::redo {

struct Record {
  Lsn end;
  bool hints_logged = false;
  std::string_view bytes;
};

struct Job {
  PageKey key;
  char* page = nullptr;  // Holds the base, if there is one, and gets the result.
  bool has_base = false;
  std::vector<Record> records;
};

// Jobs for one round trip to a worker, as common/redo_protocol.h has them.
class Request {
 public:
  Request() { clear(); }

  void add(const Job& job);
  void clear();
  bool is_full() const;

  std::string_view bytes() const { return bytes_; }
  // Where the results belong.
  const std::vector<char*>& pages() const { return pages_; }

 private:
  std::string bytes_;
  std::vector<char*> pages_;
};

}  // namespace varve::redo
