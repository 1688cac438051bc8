#include "sidecar/service/call.h"

#include "common/home.h"
#include "sidecar/io/logging.h"

namespace varve::service {

grpc::Status answer(const std::function<void()>& body) {
  const auto status_of = [](const Error& error) {
    const Code code = error.code();
    if (code == Code::kInternal || code == Code::kDamaged || code == Code::kExhausted) {
      log::error("{}", error.what());
    }
    return grpc::Status(static_cast<grpc::StatusCode>(code), error.to_wire());
  };
  try {
    body();
    return grpc::Status::OK;
  } catch (const Error& error) {
    return status_of(error);
  } catch (const std::exception& error) {
    return status_of(Error(Code::kInternal, "{}", error.what()));
  }
}

std::string branch_name(const v1::Branch& named) {
  if (named.branch().empty()) return std::string(kMainBranch);
  check_name("branch", named.branch());
  return named.branch();
}

Target::Target(tenant::Registry& registry, const v1::Branch& named)
    : tenant_(registry.find(named.tenant())),
      branch_(tenant_->branch(branch_name(named))),
      epoch_{named.epoch()} {
  if (epoch_ == Epoch{} && !named.id().empty() && named.id() != branch_->id()) {
    throw Error(Code::kSuperseded, "{} has been reset or restored", branch_->name())
        .with_hint("Start the replica again.");
  }
  if (epoch_ == Epoch{}) return;
  if (named.id() != branch_->id()) throw branch_->primary().superseded();
  connection_ = branch_->primary().connect(epoch_);
}

void Target::check_epoch() const {
  if (epoch_ != Epoch{}) branch_->primary().check(epoch_);
}

}  // namespace varve::service
