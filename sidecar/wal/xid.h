#pragma once

#include <cstdint>

namespace varve::wal {

// Transaction ids wrap around. 0 stands for none yet, and precedes all.
constexpr bool xid_precedes(uint32_t a, uint32_t b) {
  return a == 0 || static_cast<int32_t>(a - b) < 0;
}

constexpr void advance_xid(uint32_t& newest, uint32_t xid) {
  if (xid != 0 && xid_precedes(newest, xid)) newest = xid;
}

}  // namespace varve::wal
