#include "common/route.h"

#include <charconv>

#include "common/error.h"

namespace varve {
namespace {

std::optional<std::string_view> take_until(std::string_view& text, std::string_view separator) {
  const size_t end = text.find(separator);
  if (end == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(end + separator.size())).substr(0, end);
}

// `last` follows the branch's name.
std::optional<Route> take_route(std::string_view& text, std::string_view separator,
                                std::string_view last) {
  Route route;
  if (text.starts_with('_')) {
    const std::string_view digits = take_until(text, separator).value_or("_").substr(1);
    const auto [end, error] =
        std::from_chars(digits.begin(), digits.end(), route.past.emplace().value, 16);
    if (error != std::errc() || end != digits.end()) return std::nullopt;
  }
  const auto tenant = take_until(text, separator);
  const auto branch = take_until(text, last);
  if (!tenant || !branch || !is_valid_name(*tenant) || !is_valid_name(*branch)) return std::nullopt;
  route.ref = {std::string(*tenant), std::string(*branch)};
  return route;
}

}  // namespace

std::string Route::prefix() const {
  return fmt::format("{}{}~{}~", past ? fmt::format("_{:x}~", past->value) : "", ref.tenant,
                     ref.branch);
}

std::optional<Route> Route::take_prefix(std::string& name) {
  std::string_view rest = name;
  auto route = take_route(rest, "~", "~");
  if (route) name = std::string(rest);
  return route;
}

std::optional<Route> Route::of_host(std::string_view host) {
  const std::string label = std::string(host.substr(0, host.find('.'))) + '.';
  std::string_view rest = label;
  return take_route(rest, "--", ".");
}

}  // namespace varve
