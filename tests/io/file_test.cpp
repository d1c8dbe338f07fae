#include "io/file.h"

#include "io/checksum.h"
#include "io/helpers.h"
#include "io/lock.h"
#include "io/mapped_file.h"
#include "io/staged_folder.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Files = FolderTest;
using Folders = FolderTest;

TEST_F(Files, ReadBackWhatWasWritten) {
  for (const size_t size : {0, 1, 65536, 200'000}) {
    const std::string text(size, 'x');
    FileWriter writer(at("a"));
    writer.write(text);
    writer.finish();
    EXPECT_EQ(read_file(at("a")), text);
    EXPECT_TRUE(std::ranges::equal(MappedFile(at("a")).bytes(), std::as_bytes(std::span(text))));
  }
}

TEST_F(Files, UnreadablePathsAreBadInput) {
  EXPECT_THAT([&] { read_file(at("absent")); }, rejects("absent", "no such file"));
  EXPECT_THAT([&] { read_file(folder()); }, rejects("it is a folder"));
  EXPECT_THAT([&] { MappedFile{at("absent")}; }, rejects("absent", "no such file"));
}

TEST_F(Files, AFullDiskIsNamed) {
  EXPECT_THAT([] { FileWriter("/dev/full").write("x"); }, fails("/dev/full", "disk is full", "free space"));
}

TEST_F(Files, AFailedAtomicWriteKeepsTheOldFileAndLeavesNothing) {
  write_file_atomically(at("a"), "first");
  write_file_atomically(at("a"), "second");
  const auto write_too_much = [&] {
    const SmallDisk disk(8);
    write_file_atomically(at("a"), "more than eight bytes");
  };
  EXPECT_THAT(write_too_much, fails(at("a").string(), "disk is full"));
  EXPECT_EQ(read_file(at("a")), "second");
  EXPECT_THAT(names_in(folder()), ElementsAre("a"));
}

TEST_F(Files, AFailedAppendLeavesNoHalfLine) {
  AppendFile(at("log")).append("one\n");
  AppendFile log(at("log"));
  const auto append_too_much = [&] {
    const SmallDisk disk(8);
    log.append("a long line\n");
  };
  EXPECT_THAT(append_too_much, fails("disk is full"));
  log.append("two\n");
  log.sync();
  EXPECT_EQ(read_file(at("log")), "one\ntwo\n");
}

TEST_F(Files, AMappingOutlivesAMoveAndItsFile) {
  MappedFile kept(put(at("empty"), ""));
  {
    MappedFile first(put(at("a"), "abc"));
    kept = std::move(first);
  }
  std::filesystem::remove(at("a"));
  EXPECT_THAT(kept.bytes(), ElementsAre(std::byte{'a'}, std::byte{'b'}, std::byte{'c'}));
}

TEST_F(Files, ALockExcludesOthersUntilItEnds) {
  std::optional<FileLock> lock = FileLock::acquire(at("lock"));
  EXPECT_FALSE(FileLock::try_acquire(at("lock")));
  lock.reset();
  EXPECT_TRUE(FileLock::try_acquire(at("lock")));
}

TEST_F(Files, AClaimFromAnotherMachineHoldsWhileItBeats) {
  const std::filesystem::path claim = put(at(".octavo-claim-lock-0@elsewhere-7-7"), "");
  {
    const Heartbeat beating(claim);
    EXPECT_FALSE(FileLock::try_acquire(at("lock")));
  }
  std::filesystem::last_write_time(claim, std::filesystem::last_write_time(claim) - std::chrono::hours(1));
  EXPECT_TRUE(FileLock::try_acquire(at("lock")));
  EXPECT_THAT(names_in(folder()), ElementsAre("lock"));
}

TEST_F(Files, ChecksumsAreXxh3HoweverTheBytesAreCut) {
  EXPECT_EQ(Checksum().hex(), "99aa06d3014798d86001c324468d497f");
  Checksum pieces;
  for (int i = 0; i < 1000; ++i) pieces.add(std::string(301, 'x'));
  EXPECT_EQ(checksum_of_file(put(at("a"), std::string(301'000, 'x'))), pieces.hex());
  EXPECT_NE(checksum_of_file(put(at("b"), std::string(300'999, 'x') + 'y')), pieces.hex());
}

TEST_F(Folders, AppearOnlyWhenCommitted) {
  StagedFolder staged(at("runs/model/"));
  put(staged.path() / "inner/a", "new");
  EXPECT_FALSE(std::filesystem::exists(at("runs/model")));
  staged.commit();
  EXPECT_EQ(read_file(at("runs/model/inner/a")), "new");
  EXPECT_THAT(names_in(at("runs")), ElementsAre("model"));
}

TEST_F(Folders, ReplaceTheOldOneEntirelyOrNotAtAll) {
  put(at("model/old"), "");
  put(StagedFolder(at("model")).path() / "abandoned", "");
  EXPECT_THAT(names_in(at("model")), ElementsAre("old"));

  StagedFolder staged(at("model"));
  put(staged.path() / "new", "");
  staged.commit();
  EXPECT_THAT(names_in(at("model")), ElementsAre("new"));
  EXPECT_THAT(names_in(folder()), ElementsAre("model"));
}

TEST_F(Folders, AreRemovedWithoutATrace) {
  put(at("step-1/a"), "");
  remove_folder_atomically(at("step-1"));
  remove_folder_atomically(at("absent"));
  EXPECT_THAT(names_in(folder()), IsEmpty());
}

TEST_F(Folders, LeftoversGoAndNothingElse) {
  put(temporary_beside(at("file")), "");
  put(temporary_beside(at("folder")) / "a", "");
  put(at(".hidden.tmp"), "");
  put(at("step-1/a"), "");
  remove_leftovers(folder());
  remove_leftovers(at("absent"));
  EXPECT_THAT(names_in(folder()), ElementsAre(".hidden.tmp", "step-1"));
}

TEST_F(Folders, OnlyThoseOfAnEndedProcessAreAbandoned) {
  const StagedFolder live(at("model"));
  put(at(".octavo-tmp-0123/a"), "");
  put(at(".octavo-tmp-0@elsewhere-7-7"), "");
  remove_abandoned(folder());
  EXPECT_THAT(names_in(folder()),
              ::testing::UnorderedElementsAre(live.path().filename(), ".octavo-tmp-0@elsewhere-7-7"));
}

TEST_F(Folders, AMoveThatStoppedBeforeItsLastFileIsTakenBack) {
  {
    StagedFolder staged(at("model"));
    for (const char* name : {"a", "b", "last"}) put(staged.path() / name, "");
    put(at("last/in the way"), "");
    EXPECT_THROW(staged.commit_into_parent("last"), Error);
    std::filesystem::rename(staged.path(), at(".octavo-tmp-0123"));  // as if its process had been killed
  }
  put(at("mine"), "");
  remove_abandoned(folder());
  EXPECT_THAT(names_in(folder()), ElementsAre("last", "mine"));
}

TEST_F(Folders, OneMovedAsideComesBackUnlessItWasReplaced) {
  put(at(".octavo-old-best/a"), "old");
  put(at(".octavo-old-model/a"), "old");
  put(at("model/a"), "new");
  remove_leftovers(folder());
  EXPECT_THAT(names_in(folder()), ElementsAre("best", "model"));
  EXPECT_EQ(read_file(at("best/a")), "old");
  EXPECT_EQ(read_file(at("model/a")), "new");
}

}  // namespace
}  // namespace octavo::testing
