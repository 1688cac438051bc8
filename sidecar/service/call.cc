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

void check_bindir(const std::string& bindir) {
  if (!io::Path(bindir).is_absolute())
    throw Error(Code::kInvalid, "pg_bindir must be an absolute path");
}

std::shared_ptr<tenant::Tenant> find_for_server(tenant::Registry& registry,
                                                const std::string& name) {
  try {
    return registry.find(name);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound || registry.tier() == nullptr) throw;
    throw tenant::not_served(name);
  }
}

// Only a running server names an id.
Target::Target(tenant::Registry& registry, const v1::Branch& named)
    : tenant_(named.id().empty() ? registry.find(named.tenant())
                                 : find_for_server(registry, named.tenant())),
      branch_(tenant_->branch(branch_name(named))),
      epoch_{named.epoch()} {
  if (epoch_ == Epoch{} && !named.id().empty() && named.id() != branch_->id()) {
    throw Error(Code::kSuperseded, "{} has been reset or restored", branch_->name())
        .with_hint("Start the replica again.");
  }
  if (named.has_take_overs() && named.take_overs() != tenant_->take_overs()) {
    throw Error(Code::kSuperseded, "another sidecar has taken {} over, and may lack its last WAL",
                branch_->name())
        .with_hint("Start the replica again.");
  }
  if (epoch_ == Epoch{}) return;
  if (named.id() != branch_->id()) throw branch_->primary().superseded();
  branch_->primary().resume(epoch_, named.token());
  connection_ = branch_->primary().connect(epoch_, named.token());
}

void Target::check_epoch() const {
  tenant_->gate().require_open();
  if (epoch_ != Epoch{}) branch_->primary().check(epoch_);
}

}  // namespace varve::service
