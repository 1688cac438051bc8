// Gives a call's one message, and its stream of them, the same shape.
#pragma once

#include <grpcpp/grpcpp.h>

#include <utility>

#include "common/cancelled.h"

namespace varve::api {

template <typename Request>
Request request_of(grpc::internal::ReaderInterface<Request>&);
template <typename Response>
Response response_of(grpc::internal::WriterInterface<Response>&);

template <typename In>
struct Requests {
  explicit Requests(In& in) : only(in) {}

  bool peek() {
    first = only;
    return true;
  }
  static bool read_next() { return false; }
  // For the operation, whether or not there has been a peek().
  In& all() const { return only; }

  In& only;
  std::remove_const_t<In> first;
};

template <typename In>
requires requires(In& in) { request_of(in); }
struct Requests<In> {
  using Request = decltype(request_of(std::declval<In&>()));

  explicit Requests(In& in) : stream(in) {}

  bool peek() { return has_peeked = read_next(); }
  bool read_next() { return stream.Read(&first); }
  auto all() {
    return [this](Request& request) {
      if (!std::exchange(has_peeked, false)) return stream.Read(&request);
      request.Swap(&first);
      return true;
    };
  }

  In& stream;
  Request first;
  bool has_peeked = false;
};

template <typename Out>
struct Responses {
  static constexpr bool kIsStream = false;

  explicit Responses(Out& out) : next(out) {}
  void send() const {}

  Out& next;
};

template <typename Out>
requires requires(Out& out) { response_of(out); }
struct Responses<Out> {
  static constexpr bool kIsStream = true;

  explicit Responses(Out& out) : stream(out) {}
  void send() {
    if (!stream.Write(next)) throw caller_gone();
  }

  Out& stream;
  decltype(response_of(std::declval<Out&>())) next;
};

}  // namespace varve::api
