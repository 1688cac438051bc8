// Replaces function pointers that the postgres executable keeps in read-only data. No machine code
// changes. docs/internals/extension.md says why there is no other way in.
#pragma once

#include <span>
#include <string_view>

#include "common/error.h"

namespace varve::pg {

// The one place in the executable's read-only data that holds exactly these pointers.
void** find_table(std::span<void* const> entries, std::string_view name);
void overwrite(void** at, std::span<void* const> entries);

void* replace_import(const char* name, void* replacement);

// Sends the executable's calls of a libc function to `replacement`. Returns where they went before.
// Calls from libraries, ours included, are not affected.
template <typename Function>
Function* intercept(const char* name, Function* replacement) {
  return reinterpret_cast<Function*>(replace_import(name, reinterpret_cast<void*>(replacement)));
}

Error cannot_hook(std::string_view reason);

}  // namespace varve::pg
