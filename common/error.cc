#include "common/error.h"

#include <system_error>

namespace varve {
namespace {

constexpr std::string_view kHintSeparator = "\nhint: ";

}  // namespace

Error Error::from_errno(int number, std::string_view action) {
  const Code code = number == ENOSPC || number == EDQUOT ? Code::kExhausted : Code::kInternal;
  return {code, "{}: {}", action, std::generic_category().message(number)};
}

std::string Error::to_wire() const {
  return hint_.empty() ? what() : fmt::format("{}{}{}", what(), kHintSeparator, hint_);
}

Error Error::from_wire(int code, std::string_view message) {
  const size_t split = message.find(kHintSeparator);
  Error error(static_cast<Code>(code), "{}", message.substr(0, split));
  if (split != std::string_view::npos) error.hint_ = message.substr(split + kHintSeparator.size());
  return error;
}

}  // namespace varve
