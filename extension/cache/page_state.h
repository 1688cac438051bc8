// What a page's contents say about state that WAL does not carry.
#pragma once

#include <cstdint>

namespace varve::cache {

// WAL has a sequence's value some way ahead of the real one, for as long as the server runs.
bool is_sequence_page(const char* page);

// Recognises the pages that are beyond doubt free of such state, whatever is still running.
class SettledTest {
 public:
  SettledTest();
  bool operator()(const char* page) const;

 private:
  bool is_settled_heap_page(const char* page) const;
  bool has_ended(uint32_t xid) const;

  uint32_t oldest_running_;
  uint32_t next_;
};

}  // namespace varve::cache
