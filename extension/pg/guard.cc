#include "extension/pg/guard.h"

namespace varve::pg {
namespace {

int sqlstate_of(Code code) {
  switch (code) {
    case Code::kCancelled:
      return ERRCODE_QUERY_CANCELED;
    case Code::kInvalid:
    case Code::kOutOfRange:
      return ERRCODE_INVALID_PARAMETER_VALUE;
    case Code::kTimedOut:
    case Code::kUnavailable:
      return ERRCODE_IO_ERROR;
    case Code::kNotFound:
      return ERRCODE_UNDEFINED_OBJECT;
    case Code::kExists:
      return ERRCODE_DUPLICATE_OBJECT;
    case Code::kDenied:
    case Code::kUnauthenticated:
      return ERRCODE_INSUFFICIENT_PRIVILEGE;
    case Code::kExhausted:
      return ERRCODE_DISK_FULL;
    case Code::kRefused:
    case Code::kSuperseded:
      return ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    case Code::kDamaged:
      return ERRCODE_DATA_CORRUPTED;
    case Code::kInternal:
      break;
  }
  return ERRCODE_INTERNAL_ERROR;
}

}  // namespace

void detail::describe_current_exception(Failure& failure) noexcept {
  const auto describe = [&](int sqlstate, const char* message, const char* hint) {
    failure.reported = nullptr;
    failure.sqlstate = sqlstate;
    strlcpy(failure.message.data(), message, failure.message.size());
    strlcpy(failure.hint.data(), hint, failure.hint.size());
  };
  try {
    throw;
  } catch (const Reported& reported) {
    failure.reported = reported.data;
  } catch (const Error& error) {
    describe(sqlstate_of(error.code()), error.what(), error.hint().c_str());
  } catch (const std::bad_alloc&) {
    describe(ERRCODE_OUT_OF_MEMORY, "out of memory", "");
  } catch (const std::exception& error) {
    describe(ERRCODE_INTERNAL_ERROR, error.what(), "");
  }
}

void detail::raise(const Failure& failure) {
  if (failure.reported != nullptr) {
    // Unlike ReThrowError, this becomes FATAL where there is no handler.
    ThrowErrorData(failure.reported);
  }
  ereport(ERROR, errcode(failure.sqlstate), errmsg("varve: %s", failure.message.data()),
          failure.hint[0] != '\0' ? errhint("%s", failure.hint.data()) : 0);
}

void detail::call(void (*function)(void*), void* context) {
  MemoryContext memory = CurrentMemoryContext;
  const uint32 holdoff = InterruptHoldoffCount;
  ErrorData* volatile error = nullptr;
  PG_TRY();
  { function(context); }
  PG_CATCH();
  {
    // The error zeroed this, but the locks that we hold will still each release their part of it.
    InterruptHoldoffCount = holdoff;
    MemoryContextSwitchTo(memory);
    error = CopyErrorData();
    FlushErrorState();
    error->context = nullptr;  // The callbacks will add it again.
  }
  PG_END_TRY();
  if (error != nullptr) throw Reported{error};
}

void log(const std::string& message, const std::string& hint) {
  HOLD_INTERRUPTS();
  ereport(LOG_SERVER_ONLY, errmsg("varve: %s", message.c_str()),
          hint.empty() ? 0 : errhint("%s", hint.c_str()), errhidestmt(true), errhidecontext(true));
  RESUME_INTERRUPTS();
}

void notice(const std::string& message) {
  call([&] { ereport(NOTICE, errmsg("%s", message.c_str())); });
}

}  // namespace varve::pg
