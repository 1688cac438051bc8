// Amazon's Signature Version 4. libcurl has it too, but each of its versions signs some URLs
// wrongly.
#pragma once

#include "sidecar/remote/credentials.h"

namespace varve::remote {

// Returns the headers to add. The URL's query must be sorted. A request with one of Google's own
// headers is signed under Google's names, since it may then have none of Amazon's.
std::vector<std::string> signature_headers(const Request& request, const Credentials& credentials,
                                           const std::string& region, Time time);

}  // namespace varve::remote
