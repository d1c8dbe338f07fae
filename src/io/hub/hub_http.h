#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

namespace octavo {

/// How to reach the Hugging Face hub, from the environment variables that its own client reads.
struct HubSettings {
  static HubSettings from_environment();

  std::string endpoint;  ///< without a final slash
  std::filesystem::path cache;
  std::string token;         ///< may be empty; never part of a message
  std::string certificates;  ///< a file of them; empty for the system's
  bool offline = false;
  int64_t answer_seconds = 0;  ///< to wait for a file's description
  int64_t stall_seconds = 0;   ///< to wait for more of a download
};

struct HubReply {
  int64_t status = 0;  ///< 0 if no answer came
  std::string fault;   ///< of the connection; empty if the answer came whole
  /// By lower-case name. The hub's own, which start with "x-", outlast a redirect.
  std::map<std::string, std::string> headers;
  int64_t retry_after = 0;  ///< seconds

  /// Empty if there is none.
  std::string header(const std::string& name) const;
  bool is_success() const { return fault.empty() && status / 100 == 2; }
  /// Whether the same request may do better in a moment.
  bool is_transient() const { return !fault.empty() || status == 408 || status == 429 || status >= 500; }
  /// The seconds that Retry-After or RateLimit asks for, or zero.
  int64_t asked_wait() const;
  /// "HTTP 503", or the fault.
  std::string describe() const;
};

/// Requests to the hub, over connections that are kept open. The token goes to the endpoint's own host alone.
class HubHttp {
 public:
  /// Takes the answer so far, and a piece of its body.
  using Sink = std::function<void(const HubReply&, std::string_view)>;

  explicit HubHttp(const HubSettings& settings);

  /// `path` follows the endpoint.
  HubReply head(const std::string& path, bool follow_redirects);
  /// Asks for the bytes from `offset` on. `sink` gets no body but a successful answer's, and may throw.
  HubReply get(const std::string& path, int64_t offset, const Sink& sink);

 private:
  HubReply perform(const std::string& path, const Sink& sink);

  HubSettings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Makes `text` one part of a URL's path.
std::string escape_url(std::string_view text);

/// The pauses between the tries of one request.
class Retries {
 public:
  explicit Retries(int most_failures) : most_failures_(most_failures) {}

  /// Sleeps as long as the hub asks, or else longer after each failure. Returns false, at once, to give up.
  bool wait_after(const HubReply& reply);

 private:
  int most_failures_;
  int failures_ = 0;
  int waits_ = 0;  ///< that the hub has asked for, which are no failures
};

}  // namespace octavo
