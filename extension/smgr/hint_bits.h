// WAL has no hint bits, so a rebuilt page lacks them. Whoever read it would set them and dirty the
// page, which with checksums also writes it to WAL, and would do so again after each fetch.
#pragma once

#include <optional>

#include "common/page.h"

namespace varve::smgr {

// If this is a heap page, notes in its tuples how transactions ended, where that is sure and cheap
// to learn. Nobody else may have the page yet. All transactions before `horizon` must have
// ended. By default it is the xmin of this process's oldest snapshot.
void set_hint_bits(const PageKey& key, char* page, std::optional<uint32_t> horizon = {});

}  // namespace varve::smgr
