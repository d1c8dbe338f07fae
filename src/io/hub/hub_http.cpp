#include "io/hub/hub_http.h"

#include <curl/curl.h>

#include <cctype>
#include <charconv>
#include <sstream>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "io/descriptor.h"

namespace octavo {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kMostRedirects = 10;
/// The hub counts requests in windows of five minutes, and other jobs may use up the next one too.
constexpr int64_t kLongestWait = 600;
constexpr int kMostWaits = 10;

struct Transfer {
  CURL* curl;
  const HubHttp::Sink& sink;
  HubReply reply;
  std::exception_ptr thrown;  ///< which must not pass through libcurl
};

size_t take_header(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  HubReply& reply = transfer->reply;
  std::string_view line(data, size);
  line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
  if (line.starts_with("HTTP/")) {
    std::erase_if(reply.headers, [](const auto& header) { return !header.first.starts_with("x-"); });
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string name(line.substr(0, colon));
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    reply.headers[name] = line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
  }
  return size;
}

int64_t status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

size_t take_body(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  transfer->reply.status = status_of(transfer->curl);
  try {
    if (transfer->reply.is_success() && transfer->sink) transfer->sink(transfer->reply, {data, size});
    return size;
  } catch (...) {
    transfer->thrown = std::current_exception();
    return 0;
  }
}

/// From `"name";r=0;t=55`. Zero if there is none.
int64_t parameter_of(std::string_view limit, std::string_view key) {
  const size_t at = limit.find(key);
  int64_t value = 0;
  if (at != std::string_view::npos) std::from_chars(limit.data() + at + key.size(), limit.data() + limit.size(), value);
  return value;
}

}  // namespace

std::string HubReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

int64_t HubReply::asked_wait() const {
  int64_t seconds = std::max<int64_t>(retry_after, 0);
  if (status != 429) return seconds;
  std::string header_text = header("ratelimit");
  std::erase(header_text, ' ');
  std::istringstream limits(header_text);
  // Each limit gives the requests that remain, and the time until it is renewed.
  for (std::string limit; std::getline(limits, limit, ',');) {
    if (parameter_of(limit, ";r=") == 0) seconds = std::max(seconds, parameter_of(limit, ";t="));
  }
  return seconds;
}

std::string HubReply::describe() const {
  if (!fault.empty()) return fault;
  if (asked_wait() == 0) return fmt::format("HTTP {}", status);
  return fmt::format("HTTP {}, with a wait of {}", status, format_duration(static_cast<double>(asked_wait())));
}

HubHttp::HubHttp(const HubSettings& settings) : settings_(settings), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail("libcurl cannot start; check its installation");
}

HubReply HubHttp::head(const std::string& path, bool follow_redirects) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, static_cast<long>(follow_redirects));
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, static_cast<long>(settings_.answer_seconds));
  return perform(path, {});
}

HubReply HubHttp::get(const std::string& path, int64_t offset, const Sink& sink) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings_.stall_seconds));
  if (offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  return perform(path, sink);
}

HubReply HubHttp::perform(const std::string& path, const Sink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink};
  occupy_standard_streams();
  curl_easy_setopt(curl, CURLOPT_URL, (settings_.endpoint + path).c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "octavo");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMostRedirects);
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, settings_.endpoint.starts_with("https") ? "https" : "http,https");
  if (!settings_.certificates.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.certificates.c_str());
  if (!settings_.token.empty()) {
    // libcurl keeps it from any redirect to another host, port or scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  transfer.reply.status = status_of(curl);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.reply.retry_after = retry_after;
  if (code != CURLE_OK) transfer.reply.fault = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    transfer.reply.fault += "; SSL_CERT_FILE names the certificates to trust";
  }
  return transfer.reply;
}

std::string escape_url(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

bool Retries::wait_after(const HubReply& reply) {
  const int64_t asked = reply.asked_wait();
  if (reply.status != 429 && asked == 0) {
    if (++failures_ >= most_failures_) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(250 << failures_));
    return true;
  }
  if (asked > kLongestWait || waits_ == kMostWaits) return false;
  const int64_t seconds = asked > 0 ? asked : std::min(1 << waits_, 8);
  ++waits_;
  keep_progress_line();
  note("The hub is limiting requests (HTTP {}). Waiting {}.", reply.status,
       format_duration(static_cast<double>(seconds)));
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  return true;
}

}  // namespace octavo
