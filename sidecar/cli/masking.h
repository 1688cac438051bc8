#pragma once

#include "sidecar/cli/commands.h"
#include "sidecar/cli/temporary_branch.h"

namespace varve::cli {

v1::Masking read_masking(const MaskingOptions& options);

// A temporary branch on which a masking script has run.
class MaskedBranch {
 public:
  MaskedBranch(const Client& client, const BranchRef& from, const Point& point,
               v1::Masking masking);

  // Gives it its name, or another branch's place.
  v1::BranchInfo publish(const std::string& name, int64_t expires_us, bool replace) const;

 private:
  void run_script() const;

  const Client& client_;
  TemporaryBranch branch_;
  v1::Masking masking_;
};

}  // namespace varve::cli
