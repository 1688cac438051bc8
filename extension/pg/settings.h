// Postgres's own settings, changed in the postmaster.
#pragma once

#include <string>
#include "extension/pg/guard.h"

namespace varve::pg {

inline void set_setting(const char* name, const std::string& value, GucSource source) {
  call([&] { SetConfigOption(name, value.c_str(), PGC_POSTMASTER, source); });
}

inline void set_default(const char* name, const std::string& value) {
  set_setting(name, value, PGC_S_DYNAMIC_DEFAULT);
}

inline void insist_on(const char* name, const std::string& value) {
  set_setting(name, value, PGC_S_OVERRIDE);
}

}  // namespace varve::pg
