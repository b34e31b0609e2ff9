#include "isa/system_calls.h"

#include <algorithm>
#include <cstdio>

namespace takt::emulator {
namespace {

// One thread's view of memory.
struct Thread {
  const Warp* warp;
  int lane;

  template <class T>
  [[nodiscard]] T load(Space space, uint64_t address) const {
    T value{};
    std::memcpy(&value, locate(*warp, lane, space, address, {sizeof(T), sizeof(T)}), sizeof(T));
    return value;
  }

  template <class T>
  [[nodiscard]] T argument(const Placement& placement) const {
    return load<T>(placement.space, placement.address);
  }

  // Takes the next of printf's values, which are packed at their natural alignment.
  template <class T>
  T next(uint64_t& cursor) const {
    cursor = round_up(cursor, sizeof(T)) + sizeof(T);
    return load<T>(Space::kGeneric, cursor - sizeof(T));
  }

  [[nodiscard]] std::string string(uint64_t address) const {
    std::string out;
    while (const char c = load<char>(Space::kGeneric, address + out.size())) out += c;
    return out;
  }
};

void print_value(const Thread& thread, const std::string& format, uint64_t& cursor) {
  const char conversion = format.back();
  if (conversion == '%') {
    std::putchar('%');
  } else if (format.find_first_of("*n") != std::string::npos) {
    unsupported("the printf format ", format);
  } else if (conversion == 's') {
    std::printf(format.c_str(), thread.string(thread.next<uint64_t>(cursor)).c_str());
  } else if (std::string_view("aAeEfFgG").find(conversion) != std::string_view::npos) {
    std::printf(format.c_str(), thread.next<double>(cursor));
  } else if (format.find_first_of("lzp") != std::string::npos) {
    std::printf(format.c_str(), thread.next<uint64_t>(cursor));
  } else {
    std::printf(format.c_str(), thread.next<uint32_t>(cursor));
  }
}

void print(const Thread& thread, const std::string& format, uint64_t cursor) {
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end =
        format[at] == '%' ? format.find_first_of("%aAcdeEfFgGiopsuxX", at + 1) : std::string::npos;
    if (end == std::string::npos) {
      std::putchar(format[at]);
    } else {
      print_value(thread, format.substr(at, end + 1 - at), cursor);
      at = end;
    }
  }
}

}  // namespace

void decode_system_call(Decoder& decoder, std::string_view name,
                        const std::vector<Placement>& arguments) {
  if (name == "vprintf" && arguments.size() == 2) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      for_each_lane(lanes, [&](int lane) {
        const Thread thread{&warp, lane};
        print(thread, thread.string(thread.argument<uint64_t>(arguments[0])),
              thread.argument<uint64_t>(arguments[1]));
      });
    });
  } else if (name == "__assertfail" && arguments.size() >= 3) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      const Thread thread{&warp, std::countr_zero(lanes)};
      fail(cudaErrorAssert, thread.string(thread.argument<uint64_t>(arguments[1])), ":",
           thread.argument<uint32_t>(arguments[2]), ": assertion `",
           thread.string(thread.argument<uint64_t>(arguments[0])), "` failed");
    });
  } else {
    unsupported("a call through a pointer or to the external function ", name);
  }
}

}  // namespace takt::emulator
