// The border between C++ exceptions and ereport, so that no longjmp crosses a destructor.
//
// Postgres enters our code through guard(), and our code calls whatever can ereport through call().
#pragma once

#include <exception>
#include <type_traits>

#include "extension/pg/postgres.h"

namespace varve::pg {

// An ereport(ERROR) on its way through C++ frames. It is no std::exception, so that only guard()
// catches it.
struct Reported {
  ErrorData* data;
};

namespace detail {

// Trivially destructible, since raise() jumps over it.
struct Failure {
  ErrorData* reported;
  int sqlstate;
  std::array<char, 1024> message;
  std::array<char, 512> hint;
};

void describe_current_exception(Failure& failure) noexcept;
[[noreturn]] void raise(const Failure& failure);
void call(void (*function)(void*), void* context);

}  // namespace detail

// Turns what `body` throws into an ereport(ERROR). The caller must own nothing with a destructor.
template <typename Body>
auto guard(Body&& body) {
  detail::Failure failure;
  try {
    return body();
  } catch (...) {
    detail::describe_current_exception(failure);
  }
  detail::raise(failure);
}

// Turns an ereport(ERROR) in `body` into an exception. `body` must own nothing with a destructor,
// and must not throw.
template <typename Body>
auto call(Body body) {
  using Result = std::invoke_result_t<Body>;
  if constexpr (std::is_void_v<Result>) {
    detail::call([](void* context) { (*static_cast<Body*>(context))(); }, &body);
  } else {
    Result result{};
    call([&] { result = body(); });
    return result;
  }
}

// Writes to the server's log, and cannot fail.
void log(const std::string& message, const std::string& hint = "");

// Tells the client. May throw, as Postgres takes interrupts there.
void notice(const std::string& message);

}  // namespace varve::pg
