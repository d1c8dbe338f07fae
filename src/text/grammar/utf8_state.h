#pragma once

#include <cstdint>
#include <string_view>

namespace octavo {

/// How far a text is within a character. XGrammar also takes overlong forms and surrogates for characters.
enum class Utf8State : uint8_t { whole, lacks_1, lacks_2, lacks_3, after_e0, after_ed, after_f0, after_f4, invalid };

constexpr Utf8State after_byte(Utf8State state, uint8_t byte) {
  using enum Utf8State;
  const auto within = [&](int low, int high, Utf8State next) { return byte >= low && byte <= high ? next : invalid; };
  switch (state) {
    case lacks_1: return within(0x80, 0xbf, whole);
    case lacks_2: return within(0x80, 0xbf, lacks_1);
    case lacks_3: return within(0x80, 0xbf, lacks_2);
    case after_e0: return within(0xa0, 0xbf, lacks_1);
    case after_ed: return within(0x80, 0x9f, lacks_1);
    case after_f0: return within(0x90, 0xbf, lacks_2);
    case after_f4: return within(0x80, 0x8f, lacks_2);
    case invalid: return invalid;
    case whole: break;
  }
  if (byte < 0x80) return whole;
  if (byte < 0xe0) return within(0xc2, 0xdf, lacks_1);
  if (byte == 0xe0 || byte == 0xed) return byte == 0xe0 ? after_e0 : after_ed;
  if (byte == 0xf0 || byte == 0xf4) return byte == 0xf0 ? after_f0 : after_f4;
  return byte < 0xf0 ? lacks_2 : within(0xf1, 0xf3, lacks_3);
}

constexpr Utf8State after_bytes(Utf8State state, std::string_view bytes) {
  for (const char byte : bytes) state = after_byte(state, static_cast<uint8_t>(byte));
  return state;
}

}  // namespace octavo
