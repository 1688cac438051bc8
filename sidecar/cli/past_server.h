#pragma once

#include "common/point.h"
#include "sidecar/cli/client.h"
#include "sidecar/cli/compute_directory.h"

namespace varve::cli {

// A read-only server on a temporary branch. The sidecar removes both when this is destroyed, or
// when this process dies.
//
// A standby paused at the point would not do: it never opens if a transaction there has too many
// subtransactions.
class PastServer {
 public:
  PastServer(const Client& client, const BranchRef& ref, const Point& point);
  PastServer(const PastServer&) = delete;
  PastServer& operator=(const PastServer&) = delete;
  ~PastServer();

  const RunningServer& server() const { return server_; }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::CreateBranchRequest, v1::BranchInfo>> hold_;
  RunningServer server_;
};

}  // namespace varve::cli
