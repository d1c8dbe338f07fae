#include "parallel/watchdog.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "ops/fault_probe.h"

namespace octavo {
namespace {

/// A leader whose neighbours say nothing, and whose launcher never answers.
class SilentRanks final : public MpiGroup {
 public:
  int64_t rank() const override { return 0; }
  int64_t size() const override { return 2; }
  std::unique_ptr<MpiGroup> split(std::optional<int64_t> /*colour*/) const override { return {}; }
  void run(const Collective& /*collective*/) const override {}
  void sum(std::span<double> /*values*/) const override {}
  void largest(std::span<int64_t> /*values*/) const override {}
  void broadcast(std::span<std::byte> /*bytes*/, int64_t /*from*/) const override {}
  void sleep_until_all_are_here() const override {}
  void send(std::span<const std::byte> /*bytes*/, int64_t /*to*/) const override {}
  void receive(std::span<std::byte> /*bytes*/, int64_t /*from*/) const override {}
  void post(std::string /*message*/, int64_t /*to*/) override {}
  std::optional<std::string> poll() const override { return {}; }
  void end_job(int /*status*/) const override { pause(); }
  void leave_job() const override {}
};

void wait_for_a_failed_collective() {
  const Watchdog watchdog(std::make_unique<SilentRanks>());
  const FaultProbe sound([] { return std::nullopt; });
  const FaultProbe broken([] { return "the link is down"; });
  std::this_thread::sleep_for(std::chrono::minutes(1));
}

TEST(Watchdog, EndsTheJobWithTheErrorOfAFailedCollective) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(wait_for_a_failed_collective(), ::testing::ExitedWithCode(1), "error: the link is down.*--resume");
}

TEST(FaultProbe, IsNotAskedOnceItIsGone) {
  {
    const FaultProbe broken([] { return "the link is down"; });
    EXPECT_EQ(FaultProbe::poll(), "the link is down");
  }
  EXPECT_EQ(FaultProbe::poll(), std::nullopt);
}

}  // namespace
}  // namespace octavo
