#pragma once

// What one request may ask for. docs/serving.md states each.

#include <cstddef>
#include <cstdint>

namespace octavo::serve {

constexpr size_t kMostHeaderBytes = size_t{64} << 10;
constexpr size_t kMostBodyBytes = size_t{8} << 20;
constexpr size_t kMostTranslationBytes = size_t{128} << 10;  ///< of the body, as at DeepL
constexpr size_t kMostUploadBytes = size_t{15} << 20;        ///< of a body with a document
/// libevent refuses a longer body itself, and can only do that in HTML.
constexpr size_t kMostReadBytes = 2 * kMostBodyBytes;
/// Of all bodies that wait to be tokenized.
constexpr int64_t kMostWaitingBytes = int64_t{256} << 20;
/// A request that arrives more slowly is given up once it is a whole timeout behind this pace.
constexpr int64_t kLeastBytesASecond = 1024;
/// Of a stream that its client has not read.
constexpr size_t kMostUnsentBytes = size_t{8} << 20;

constexpr size_t kMostGlossaries = 1000;  ///< of one key
constexpr size_t kMostDocuments = 256;    ///< likewise, that wait for their download
constexpr size_t kMostChoices = 1024;     ///< prompts times `n`
constexpr size_t kMostMessages = 8192;
constexpr size_t kMostTools = 512;  ///< and calls in one message
constexpr size_t kMostStopTokens = 256;
constexpr size_t kMostStops = 16;
constexpr size_t kMostStopBytes = 256;
constexpr size_t kMostVariableBytes = size_t{64} << 10;
/// Of the prompts of all choices, and of the log-probabilities in an answer that is not streamed.
constexpr int64_t kMostTokens = int64_t{1} << 22;

}  // namespace octavo::serve
