// The main of a cc_device_test. Under devtest's runner it reports to the socket DEVTEST_GTEST_SOCKET, as
// devtest/runner/engines/gtest/program.py describes. Run by hand (in a debugger, say), it is an ordinary googletest
// program.
#include <dlfcn.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "devtest/device_test.h"

// `bazel coverage` links these.
extern "C" __attribute__((weak)) void __gcov_dump();
extern "C" __attribute__((weak)) void __gcov_reset();

namespace devtest {
namespace {

std::vector<std::array<const char*, 3>>& marks() {
  static std::vector<std::array<const char*, 3>> all;
  return all;
}

std::optional<std::string> device_error() {
  try {
    internal::synchronize();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

class Runner {
 public:
  explicit Runner(int socket) : socket_(socket), file_(fdopen(socket, "w")) { fcntl(socket, F_SETFD, FD_CLOEXEC); }

  // Waits for the reply, which keeps the runner's log and ours in order.
  uint32_t tell(std::initializer_list<std::string> fields) const {
    std::fflush(stdout);
    std::fprintf(file_, "%zu\n", fields.size());
    for (const std::string& field : fields) {
      std::fprintf(file_, "%zu\n", field.size());
      std::fwrite(field.data(), 1, field.size(), file_);
    }
    uint32_t reply;
    if (std::fflush(file_) || TEMP_FAILURE_RETRY(read(socket_, &reply, sizeof reply)) != sizeof reply) std::_Exit(1);
    return reply;
  }

 private:
  int socket_;
  FILE* file_;
};

class Reporter : public testing::EmptyTestEventListener {
 public:
  explicit Reporter(const Runner& runner) : runner_(runner) {}

  void OnTestSuiteStart(const testing::TestSuite& suite) override { runner_.tell({"suite", suite.name()}); }

  void OnTestStart(const testing::TestInfo& test) override {
    rng().seed(runner_.tell({"start", test.test_suite_name(), test.name()}));
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.passed()) return;
    const std::string place = part.file_name() ? part.file_name() + (":" + std::to_string(part.line_number())) : "";
    runner_.tell({part.skipped() ? "skip" : "failure", place, part.message()});
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    const testing::TestResult& result = *test.result();
    for (int i = 0; i < result.test_property_count(); ++i) {
      runner_.tell({"property", result.GetTestProperty(i).key(), result.GetTestProperty(i).value()});
    }
    if (result.Failed() && device_error()) runner_.tell({"broken"});
    if (__gcov_dump && __gcov_reset) {
      // A later case may crash.
      __gcov_dump();
      __gcov_reset();
    }
    runner_.tell({"end"});
  }

 private:
  const Runner& runner_;
};

class Synchronizer : public testing::EmptyTestEventListener {
  // Errors arrive late: waiting here makes them blame the case that caused them.
  void OnTestEnd(const testing::TestInfo& test) override {
    if (const auto error = device_error()) ADD_FAILURE_AT(test.file(), test.line()) << *error;
  }
};

void list(const Runner& runner) {
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  for (int i = 0; i < tests.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *tests.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const testing::TestInfo& test = *suite.GetTestInfo(j);
      runner.tell({"test", suite.name(), test.name(), test.type_param() ? test.type_param() : "", test.file()});
    }
  }
  for (const auto& [test, kind, value] : marks()) runner.tell({"mark", test, kind, value});
}

// GCC's UBSan is a library of its own, which hands its log_path to ASan's and keeps writing to standard error.
void send_ubsan_reports_to(const char* path) {
  if (void* ubsan = dlopen("libubsan.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    reinterpret_cast<void (*)(const char*)>(dlsym(ubsan, "__sanitizer_set_report_path"))(path);
  }
}

// A googletest that was built with Abseil has no --gtest_flagfile, so its lines are put in its place here.
std::vector<std::string> expand_flag_files(int argc, char** argv) {
  constexpr std::string_view kFlag = "--gtest_flagfile=";
  std::vector<std::string> words;
  for (std::string_view word : std::vector<std::string_view>(argv, argv + argc)) {
    if (word.substr(0, kFlag.size()) != kFlag) {
      words.emplace_back(word);
      continue;
    }
    std::ifstream file(word.substr(kFlag.size()).data());
    if (!file) {
      std::fprintf(stderr, "devtest: cannot read %s\n", word.data());
      std::exit(2);
    }
    for (std::string line; std::getline(file, line);) {
      if (!line.empty()) words.push_back(line);
    }
  }
  return words;
}

}  // namespace

std::mt19937& rng() {
  static std::mt19937 generator;
  return generator;
}

bool internal::mark(const char* test, const char* kind, const char* value) {
  marks().push_back({test, kind, value});
  return true;
}

}  // namespace devtest

int main(int argc, char** argv) {
  std::vector<std::string> words = devtest::expand_flag_files(argc, argv);
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  argc = static_cast<int>(words.size());
  argv = pointers.data();
  testing::InitGoogleMock(&argc, argv);
  if (argc > 1) {
    std::fprintf(stderr, "devtest: unknown argument %s\n", argv[1]);
    return 2;
  }
  if (const char* path = std::getenv("DEVTEST_UBSAN_LOG")) devtest::send_ubsan_reports_to(path);
  std::optional<devtest::Runner> runner;
  if (const char* socket = std::getenv("DEVTEST_GTEST_SOCKET")) {
    runner.emplace(std::atoi(socket));
    // A death test may start this program again.
    unsetenv("DEVTEST_GTEST_SOCKET");
  }
  if (runner && GTEST_FLAG_GET(list_tests)) {
    devtest::list(*runner);
    return 0;
  }
  if (const auto error = GTEST_FLAG_GET(list_tests) ? std::nullopt : devtest::device_error()) {
    const std::string message = "this program cannot use " + std::string(devtest::device()) + " (" + *error + ")";
    if (runner) runner->tell({"refusal", message});
    std::fprintf(stderr, "devtest: %s\n", message.c_str());
    return 2;
  }

  // Listeners hear of a case's end in the opposite order, so the reporter learns of the device's errors.
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (runner) {
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new devtest::Reporter(*runner));
  }
  listeners.Append(new devtest::Synchronizer);
  return RUN_ALL_TESTS();
}
