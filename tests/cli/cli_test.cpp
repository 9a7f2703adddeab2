// The uhca command, driven as a user would. Each test has a temporary folder for its fabrics.

#include "os/message_socket.h"
#include "os/names.h"
#include "support/peer.h"
#include "support/settings.h"
#include "support/status.h"
#include "support/text.h"

#include <algorithm>
#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <list>
#include <set>
#include <sstream>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

constexpr int failure = 1;
constexpr int misuse = 2;

// Means something to a shell, to a terminal and to JSON.
const std::string awkward = "it's \"$(false)\" `false` \\ * \n\x1b[2J";

arguments uhca(const arguments& words) {
    return arguments{uhca_binary()} + words;
}

// $0 is the uhca command.
arguments shell(const std::string& script, const arguments& words = {}) {
    return arguments{"sh", "-c", script, uhca_binary()} + words;
}

const arguments idler{"sh", "-c", "echo ready; exec sleep 600"};

verdict says(const command& program, const std::string& text) {
    return verdict{wait_until([&] { return contains(program.out(), text); })}
           << "it wrote: " << program.out() << program.err();
}

verdict refused(const outcome& result, int status, const arguments& phrases) {
    const bool one_line = result.err.starts_with("uhca: ") && result.out.empty() &&
                          result.err.find('\n') + 1 == result.err.size();
    const bool complete = std::ranges::all_of(
        phrases, [&](const std::string& phrase) { return contains(result.err, phrase); });
    return verdict{result.status == status && one_line && complete} << result;
}

std::set<std::string> entries_of(const fs::path& folder) {
    std::set<std::string> found;
    for (const auto& entry : fs::directory_iterator{folder}) {
        found.insert(entry.path().filename());
    }
    return found;
}

unsigned mode_of(const fs::path& path) {
    return static_cast<unsigned>(fs::status(path).permissions());
}

fs::path proc(pid_t pid) {
    return "/proc/" + std::to_string(pid);
}

// What each open descriptor of a process leads to.
std::set<std::string> open_files_of(pid_t pid) {
    std::set<std::string> targets;
    for (const auto& entry : fs::directory_iterator{proc(pid) / "fd"}) {
        std::error_code closed_meanwhile;
        targets.insert(fs::read_symlink(entry, closed_meanwhile));
    }
    return targets;
}

// A process that is not our child.
class watched {
public:
    explicit watched(pid_t pid)
        : _pidfd(static_cast<int>(os::checked(syscall(SYS_pidfd_open, pid, 0), "pidfd_open"))) {}

    [[nodiscard]] bool ends() const { return wait_readable(_pidfd.get()); }
    void end_with(int signal) const {
        ASSERT_EQ(syscall(SYS_pidfd_send_signal, _pidfd.get(), signal, nullptr, 0), 0);
        ASSERT_TRUE(ends());
    }

private:
    os::unique_fd _pidfd;
};

class in_scratch : public testing::Test {
public:
    void SetUp() override {
        std::string name = fs::temp_directory_path() / "uhca-cli-XXXXXX";
        ASSERT_NE(mkdtemp(name.data()), nullptr);
        scratch = fs::canonical(name);
        use_folder(scratch / "fabric");
        for (const char* variable :
             {names::host_variable, names::provider_variable, "LD_PRELOAD", "RDMAV_DRIVERS"}) {
            unsetenv(variable);
        }
    }

    void TearDown() override {
        run(uhca({"down"}));
        fs::remove_all(scratch);
    }

    void use_folder(const fs::path& path) {
        folder = path;
        setenv(names::fabric_variable, folder.c_str(), 1);
    }

    [[nodiscard]] arguments run_private(const arguments& words) const {
        return arguments{"env", "TMPDIR=" + scratch.string()} + uhca({"run", "--private"}) + words;
    }

    // A copy of the command and its libraries. Returns the command.
    static std::string install_in(const fs::path& prefix) {
        const fs::path built = fs::path{uhca_binary()}.parent_path().parent_path();
        fs::create_directories(prefix / "bin");
        fs::create_directories(prefix / "lib");
        fs::copy(built / "bin/uhca", prefix / "bin");
        fs::copy(built / "lib/uhca", prefix / "lib/uhca");
        return prefix / "bin/uhca";
    }

    [[nodiscard]] verdict nothing_remains() const {
        return verdict{wait_until([&] { return fs::is_empty(scratch); })}
               << run({"find", scratch}).out;
    }

    fs::path scratch;
    fs::path folder;
};

using bad_input = in_scratch;

TEST_F(bad_input, a_wrong_command_line_gets_one_line_and_starts_nothing) {
    const std::vector<std::pair<arguments, std::string>> cases{
        {{}, "name a command"},
        {{"launch"}, "launch"},
        {{"--loud"}, "--loud"},
        {{"run"}, "no command"},
        {{"run", "--"}, "no command"},
        {{"run", "--private"}, "no command"},
        {{"run", "--loud", "--", "true"}, "--loud"},
        {{"run", "--loud", "true"}, "--loud"},
        {{"run", "--node"}, "--node"},
        {{"run", "--model", "connectx", "--", "true"}, "arbel,tavor"},
        {{"run", "--model", awkward, "--", "true"}, "\\n\\x1b"},
        {{"run", "--mtu", "1500", "--", "true"}, "2048,4096"},
        {{"run", "--provider", "mlx5", "--", "true"}, "uhca,stock"},
        {{"up", "--private"}, "--private"},
        {{"up", "down"}, "down"},
        {{"down", "--", "true"}, "only 'uhca run'"},
        {{"status", "--yaml"}, "--yaml"},
    };
    for (const auto& [words, cause] : cases) {
        EXPECT_TRUE(refused(run(uhca(words)), misuse, {cause, "--help"})) << cause;
        EXPECT_TRUE(fs::is_empty(scratch));
    }
}

TEST_F(bad_input, help_and_version_are_no_errors) {
    EXPECT_TRUE(contains(run_uhca({"--help"}), "status"));
    EXPECT_TRUE(contains(run_uhca({"run", "--help"}), "--private"));
    EXPECT_EQ(run_uhca({"--version"}), "uhca " UHCA_VERSION "\n");
}

TEST_F(bad_input, a_command_that_cannot_run_ends_as_in_a_shell) {
    for (const arguments& start : {uhca({"run"}), run_private({})}) {
        EXPECT_TRUE(refused(run(start + arguments{"no-such-program"}), 127, {"no-such-program"}));
        EXPECT_TRUE(refused(run(start + arguments{scratch}), 126, {"Permission denied"}));
        EXPECT_TRUE(nothing_remains());
    }
}

TEST_F(bad_input, a_closed_folder_in_path_does_not_disguise_a_missing_command) {
    fs::create_directory(scratch / "closed");
    fs::permissions(scratch / "closed", fs::perms::owner_read);
    std::ofstream{scratch / "data"} << "not a program";
    const arguments start =
        arguments{"env", "PATH=" + (scratch / "closed:").string() + scratch.string()} +
        uhca({"run"});
    EXPECT_TRUE(refused(run(start + arguments{"absent"}), 127, {"not found"}));
    EXPECT_TRUE(refused(run(start + arguments{"data"}), 126, {"Permission denied"}));
}

TEST_F(bad_input, a_host_name_must_be_a_plain_word) {
    for (const std::string& name : arguments{"", "..", "../out", awkward, std::string(9000, 'x')}) {
        EXPECT_TRUE(refused(run(uhca({"up", "--node", name})), failure, {"name"})) << name;
        EXPECT_TRUE(refused(run(run_private({"--node", name, "true"})), failure, {"name"}));
        EXPECT_TRUE(nothing_remains());
    }
}

TEST_F(bad_input, a_host_keeps_its_chip_and_mtu) {
    run_uhca({"up", "--node", "old", "--model", "tavor"});
    EXPECT_TRUE(
        refused(run(uhca({"run", "--node", "old", "--model", "arbel", "true"})), failure, {"old"}));
    EXPECT_TRUE(
        refused(run(uhca({"run", "--node", "old", "--mtu", "4096", "true"})), failure, {"old"}));
    add_host("old");
    add_host("old", {"--model", "tavor", "--mtu", "2048"});
    EXPECT_EQ(status().hosts.size(), 1);
}

TEST_F(bad_input, an_unusable_folder_is_refused_by_every_command) {
    std::ofstream{scratch / "file"} << "mine";
    fs::create_symlink("nowhere", scratch / "dangling");
    const std::vector<std::pair<fs::path, std::string>> cases{
        {scratch / "file", "not a folder"},      {scratch / "file/below", "Not a directory"},
        {scratch / "dangling", "leads nowhere"}, {scratch / std::string(300, 'x'), "too long"},
        {scratch, "holds other files"},
    };
    for (const auto& [path, cause] : cases) {
        use_folder(path);
        for (const arguments& words :
             {arguments{"run", "true"}, {"up"}, {"down"}, {"status"}, {"env"}}) {
            EXPECT_TRUE(refused(run(uhca(words)), failure, {path, cause, "set UHCA_FABRIC"}));
        }
    }
    EXPECT_EQ(entries_of(scratch), (std::set<std::string>{"dangling", "file"}));
}

TEST_F(bad_input, a_folder_that_cannot_be_created_is_refused) {
    fs::create_directory(scratch / "sealed");
    fs::permissions(scratch / "sealed", fs::perms::owner_read | fs::perms::owner_exec);
    for (const char* parent : {"sealed", "absent"}) {
        use_folder(scratch / parent / "fabric");
        EXPECT_TRUE(refused(run(uhca({"up"})), failure, {"cannot be created", "set UHCA_FABRIC"}));
        EXPECT_TRUE(refused(run(shell(R"(TMPDIR=$1 "$0" run --private true)", {scratch / parent})),
                            failure, {parent, "set TMPDIR"}));
    }
}

TEST_F(bad_input, the_users_own_files_are_never_touched_whatever_their_names) {
    fs::create_directories(folder / names::hosts);
    fs::permissions(folder, fs::perms{0755});
    std::ofstream{folder / names::hosts / "list"} << "mine";
    std::ofstream{folder / names::socket} << "mine too";
    EXPECT_TRUE(refused(run(uhca({"up"})), failure, {"holds other files"}));
    EXPECT_TRUE(refused(run(uhca({"down"})), failure, {"holds other files"}));
    EXPECT_EQ(mode_of(folder), 0755);
    EXPECT_EQ(file_text(folder / names::hosts / "list"), "mine");
    EXPECT_EQ(file_text(folder / names::socket), "mine too");
}

TEST_F(bad_input, status_and_env_need_a_fabric_and_down_does_not) {
    EXPECT_TRUE(refused(run(uhca({"status"})), failure, {"no fabric", "uhca up"}));
    EXPECT_TRUE(refused(run(uhca({"env"})), failure, {"no fabric", "uhca up"}));
    EXPECT_EQ(run_uhca({"down"}), "");
    EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(bad_input, output_that_cannot_be_written_is_an_error) {
    run_uhca({"up"});
    EXPECT_TRUE(refused(run(shell(R"("$0" env >/dev/full)")), failure, {"No space"}));
}

TEST_F(bad_input, an_installation_that_cannot_work_says_why) {
    EXPECT_TRUE(refused(run({install_in(scratch / "a:b"), "run", "true"}), failure, {"':'"}));
    const std::string alone = install_in(scratch / "alone");
    fs::remove_all(scratch / "alone/lib");
    EXPECT_TRUE(refused(run({alone, "run", "true"}), failure, {names::preload_library}));
    EXPECT_FALSE(fs::exists(folder));
}

using life = in_scratch;

TEST_F(life, a_fabric_on_demand_ends_by_itself_and_leaves_nothing) {
    command first{uhca({"run"}) + idler};
    ASSERT_TRUE(says(first, "ready"));
    const fabric_status before = status();
    EXPECT_FALSE(before.persistent);
    EXPECT_EQ(before.folder, folder);
    const watched daemon{before.daemon_pid};

    command second{uhca({"run", "--node", "other"}) + idler};
    ASSERT_TRUE(says(second, "ready"));
    first.process().kill();
    EXPECT_EQ(status().daemon_pid, before.daemon_pid);
    EXPECT_EQ(status().hosts.size(), 2);

    second.process().kill();
    EXPECT_TRUE(daemon.ends());
    EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(life, a_child_that_outlives_the_command_keeps_the_fabric) {
    const std::string script = "exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; sleep 600 & echo $!";
    const watched child{std::stoi(run_uhca(arguments{"run"} + shell(script)))};
    EXPECT_FALSE(wait_until([&] { return !fs::exists(folder); }, glance));
    EXPECT_EQ(status().hosts.size(), 1);
    child.end_with(SIGKILL);
    EXPECT_TRUE(nothing_remains());
}

TEST_F(life, simultaneous_starts_meet_on_one_fabric) {
    constexpr std::size_t rivals = 6;
    for (int round = 0; round < (long_run() ? 30 : 5); ++round) {
        // They all wait for this lock.
        os::unique_fd gate = os::open_file(scratch, O_RDONLY);
        ASSERT_EQ(flock(gate.get(), LOCK_EX), 0);
        std::list<command> started;
        for (std::size_t rival = 0; rival < rivals; ++rival) {
            started.emplace_back(arguments{"flock", "--shared", "--no-fork", scratch} +
                                 uhca({"run", "--node", "host" + std::to_string(rival)}) + idler);
        }
        gate.reset();
        for (const command& rival : started) {
            ASSERT_TRUE(says(rival, "ready"));
        }
        EXPECT_EQ(status().hosts.size(), rivals);
        started.clear();
        ASSERT_TRUE(nothing_remains());
    }
}

TEST_F(life, a_start_that_races_an_end_gets_a_whole_fabric) {
    const arguments loop = shell(R"(for round in $(seq "$1"); do
                                        "$0" run test -e /sys/class/infiniband/mthca0 || exit
                                    done)",
                                 {long_run() ? "300" : "40"});
    command one{loop};
    command other{loop};
    EXPECT_TRUE(succeeded(one.finish(10 * patience)));
    EXPECT_TRUE(succeeded(other.finish(10 * patience)));
    EXPECT_TRUE(nothing_remains());
}

TEST_F(life, up_stays_until_down_which_leaves_nothing) {
    run_uhca({"up"});
    const pid_t daemon = status().daemon_pid;
    add_host("visitor");
    run_uhca({"up"});
    EXPECT_EQ(status().daemon_pid, daemon);
    EXPECT_TRUE(status().persistent);
    const watched ending{daemon};
    run_uhca({"down"});
    EXPECT_TRUE(fs::is_empty(scratch));
    EXPECT_TRUE(ending.ends());
}

TEST_F(life, up_keeps_a_fabric_that_began_on_demand) {
    run_uhca(arguments{"run"} + uhca({"up"}));
    EXPECT_TRUE(status().persistent);
}

TEST_F(life, a_terminated_daemon_cleans_up) {
    run_uhca({"up", "--node", "one"});
    watched{status().daemon_pid}.end_with(SIGTERM);
    EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(life, a_crashed_fabric_is_replaced) {
    run_uhca({"up", "--node", "lost"});
    watched{status().daemon_pid}.end_with(SIGKILL);
    EXPECT_TRUE(refused(run(uhca({"status"})), failure, {"no fabric"}));
    EXPECT_EQ(run_uhca({"run", "--node", "new", "ls", folder / names::hosts}), "new\n");
    EXPECT_TRUE(nothing_remains());
}

TEST_F(life, down_removes_what_a_crash_left) {
    run_uhca({"up", "--node", "lost"});
    watched{status().daemon_pid}.end_with(SIGKILL);
    ASSERT_TRUE(fs::exists(folder));
    run_uhca({"down"});
    EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(life, an_empty_folder_of_the_users_is_closed_and_stays) {
    fs::create_directory(folder);
    fs::permissions(folder, fs::perms::all);
    run_uhca({"up"});
    EXPECT_EQ(mode_of(folder), 0700);
    watched{status().daemon_pid}.end_with(SIGKILL);
    run_uhca({"up", "--node", "one"});
    run_uhca({"down"});
    ASSERT_TRUE(fs::is_directory(folder));
    EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(life, a_file_that_the_user_adds_outlives_the_fabric) {
    run_uhca({"up", "--node", "one"});
    std::ofstream{folder / "notes"} << "mine";
    run_uhca({"down"});
    EXPECT_EQ(entries_of(folder), std::set<std::string>{"notes"});
}

TEST_F(life, the_end_of_a_fabric_whose_folder_was_removed_spares_its_successor) {
    run_uhca({"up"});
    const watched orphan{status().daemon_pid};
    fs::remove_all(folder);
    run_uhca({"up", "--node", "one"});
    orphan.end_with(SIGTERM);
    EXPECT_EQ(status().hosts.size(), 1);
    EXPECT_TRUE(fs::exists(folder / names::hosts / "one"));
}

TEST_F(life, every_spelling_of_a_folder_names_the_same_fabric) {
    run_uhca({"up"});
    fs::create_directory_symlink("fabric", scratch / "link");
    for (const char* spelling : {"fabric", "./fabric/", "link", "link/."}) {
        EXPECT_EQ(run(shell(R"(cd "$1" && UHCA_FABRIC=$2 "$0" run printenv UHCA_FABRIC)",
                            {scratch, spelling}))
                      .out,
                  folder.string() + "\n");
    }
}

TEST_F(life, a_folder_may_have_any_name_and_a_path_too_long_for_a_socket) {
    use_folder(scratch / (std::string(150, 'x') + awkward));
    run_uhca({"up"});
    EXPECT_EQ(status().folder, folder);
    EXPECT_EQ(run_uhca({"run", "ls", "/sys/class/infiniband"}), "mthca0\n");
}

TEST_F(life, the_default_folder_is_one_for_each_user) {
    // An invented user, so that no real fabric is touched.
    const std::string uid = std::to_string(2'000'000'000 + getpid());
    const std::string expected = "/tmp/uhca-" + uid;
    const outcome result = run(arguments{"env", "UHCA_FABRIC=", "unshare", "--map-user", uid} +
                               uhca({"run", "printenv", "UHCA_FABRIC"}));
    EXPECT_EQ(result.out, expected + "\n") << result;
    EXPECT_TRUE(wait_until([&] { return !fs::exists(expected); }));
}

TEST_F(life, the_daemon_shares_nothing_with_its_starter) {
    // The pipe would hang this if the daemon kept it. The outer run makes our preload active.
    const std::string script =
        R"(trap '' USR1; UHCA_FABRIC=$1 "$0" up 2>&1 7>"$1.leak" | cat; rm "$1.leak")";
    ASSERT_TRUE(succeeded(run(run_private(shell(script, {folder})))));
    const pid_t daemon = status().daemon_pid;
    EXPECT_NE(getsid(daemon), getsid(0));
    EXPECT_EQ(fs::read_symlink(proc(daemon) / "cwd"), "/");
    for (const char* stream : {"0", "1", "2"}) {
        EXPECT_EQ(fs::read_symlink(proc(daemon) / "fd" / stream), "/dev/null");
    }
    EXPECT_FALSE(contains(testing::PrintToString(open_files_of(daemon)), ".leak"));
    EXPECT_FALSE(contains(file_text(proc(daemon) / "maps"), names::preload_library));
    const auto ignored = std::stoull(field_of(proc(daemon) / "status", "SigIgn"), nullptr, 16);
    EXPECT_EQ(ignored & (1U << (SIGUSR1 - 1)), 0);
}

using private_fabric = in_scratch;

TEST_F(private_fabric, is_apart_from_the_usual_one_and_gone_on_return) {
    run_uhca({"up"});
    const fabric_status own = parse_status(run(run_private(uhca({"status", "--json"}))).out);
    EXPECT_EQ(fs::path{own.folder}.parent_path(), scratch);
    EXPECT_EQ(own.hosts.size(), 1);
    EXPECT_TRUE(status().hosts.empty());
    EXPECT_EQ(entries_of(scratch), std::set<std::string>{"fabric"});
}

TEST_F(private_fabric, ends_with_the_command_whatever_that_leaves_running) {
    const outcome result = run(run_private(shell(R"("$0" up; sleep 600 & echo $!)")));
    EXPECT_TRUE(fs::is_empty(scratch));
    watched{std::stoi(result.out)}.end_with(SIGKILL);
}

TEST_F(private_fabric, ends_with_its_command_if_uhca_is_killed) {
    command outer{run_private(shell("echo $$ ready; exec sleep 600"))};
    ASSERT_TRUE(says(outer, "ready"));
    const watched inner{std::stoi(outer.out())};
    outer.process().kill();
    EXPECT_TRUE(inner.ends());
    EXPECT_TRUE(nothing_remains());
}

TEST_F(private_fabric, reports_a_crash_of_its_daemon_and_cleans_up) {
    command outer{run_private(idler)};
    ASSERT_TRUE(says(outer, "ready"));
    use_folder(scratch / *entries_of(scratch).begin());
    watched{status().daemon_pid}.end_with(SIGKILL);
    outer.process().signal(SIGTERM);
    EXPECT_TRUE(contains(outer.finish().err, "daemon died"));
    EXPECT_TRUE(fs::is_empty(scratch));
}

// What holds for `uhca run` with and without --private.
class transparency : public in_scratch, public testing::WithParamInterface<bool> {
public:
    [[nodiscard]] arguments under_uhca(const arguments& words) const {
        return (GetParam() ? run_private({}) : uhca({"run"})) + words;
    }

    void TearDown() override {
        EXPECT_TRUE(nothing_remains());
        in_scratch::TearDown();
    }
};
INSTANTIATE_TEST_SUITE_P(is_private, transparency, testing::Bool());

TEST_P(transparency, arguments_arrive_as_typed) {
    const arguments words{"", "--", "--help", "--node", "[a,b]", "++", "status", awkward};
    const arguments print = arguments{"printf", "<%s>"} + words;
    const std::string expected = run(print).out;
    EXPECT_EQ(run(under_uhca(arguments{"--"} + print)).out, expected);
    EXPECT_EQ(run(under_uhca(print)).out, expected);
    EXPECT_EQ(run(under_uhca({"env", "echo", "-n", "--private"})).out, "--private");
}

TEST_P(transparency, streams_and_exit_status_pass_through) {
    const outcome result =
        run(shell(R"(echo in | "$@")", under_uhca({"sh", "-c", "cat; echo trouble >&2; exit 42"})));
    EXPECT_EQ(result.status, 42);
    EXPECT_EQ(result.out, "in\n");
    EXPECT_EQ(result.err, "trouble\n");
}

TEST_P(transparency, closed_streams_stay_closed) {
    const arguments check{"sh", "-c", "for n in 0 1 2; do [ ! -e /proc/$$/fd/$n ] || exit; done"};
    EXPECT_TRUE(succeeded(run(shell(R"("$@" <&- >&- 2>&-)", under_uhca(check)))));
}

TEST_P(transparency, signals_reach_the_command) {
    for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGWINCH}) {
        const std::string script = "trap 'exit 7' $1; echo ready; while :; do sleep 0.01; done";
        command program{arguments{"env", "--default-signal"} +
                        under_uhca(shell(script, {std::to_string(signal)}))};
        ASSERT_TRUE(says(program, "ready"));
        program.process().signal(signal);
        EXPECT_EQ(program.finish().status, 7) << signal;
    }
}

TEST_P(transparency, death_by_a_signal_is_not_turned_into_an_exit_status) {
    for (const int signal : {SIGTERM, SIGKILL}) {
        command program{under_uhca(shell("kill -$1 $$", {std::to_string(signal)}))};
        ASSERT_TRUE(wait_until([&] { return !program.process().running(); }));
        siginfo_t end{};
        ASSERT_EQ(waitid(P_PID, program.process().pid(), &end, WEXITED | WNOWAIT), 0);
        EXPECT_EQ(end.si_code, CLD_KILLED);
        EXPECT_EQ(end.si_status, signal);
    }
}

TEST_P(transparency, ignored_and_blocked_signals_stay_so) {
    const arguments prepare{"env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"};
    const arguments show{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"};
    const outcome result = run(prepare + under_uhca(show));
    EXPECT_TRUE(succeeded(result));
    EXPECT_EQ(result.out, run(prepare + show).out);
}

TEST_P(transparency, the_command_has_no_child_that_it_did_not_make) {
    const outcome result = run(under_uhca({"cat", "/proc/thread-self/children"}));
    EXPECT_TRUE(succeeded(result));
    EXPECT_EQ(result.out, "");
}

using environment = in_scratch;

TEST_F(environment, the_callers_libraries_and_options_are_kept) {
    const fs::path ours = fs::canonical(uhca_binary()).parent_path().parent_path() / "lib/uhca";
    const outcome result = run(arguments{"env", "RDMAV_DRIVERS=rxe"} + uhca({"run"}) +
                               shell(R"(LD_PRELOAD="$LD_PRELOAD libm.so.6" "$0" run )"
                                     "printenv LD_PRELOAD RDMAV_DRIVERS ASAN_OPTIONS"));
    const char* options = std::getenv("ASAN_OPTIONS");
    EXPECT_EQ(result.out, "libm.so.6:" + (ours / names::preload_library).string() + "\n" +
                              (ours / names::provider_stem).string() + ":rxe\n" +
                              "verify_asan_link_order=0" +
                              (options != nullptr ? std::string{":"} + options : "") + "\n");
}

TEST_F(environment, a_nested_run_changes_nothing_unless_asked) {
    for (const char* provider : {"uhca", "stock"}) {
        const arguments outer{"run", "--node", "left", "--provider", provider};
        EXPECT_EQ(run_uhca(outer + uhca({"run", "env"})), run_uhca(outer + arguments{"env"}));
    }
    const std::string inner = run_uhca(arguments{"run", "--node", "left"} +
                                       uhca({"run", "--node=right", "--provider=stock", "env"}));
    EXPECT_TRUE(contains(inner, "UHCA_NODE=right\n"));
    EXPECT_FALSE(contains(inner, "RDMAV_DRIVERS="));
}

TEST_F(environment, env_joins_a_shell_to_the_fabric_whatever_the_folders_name) {
    use_folder(scratch / awkward);
    run_uhca({"up"});
    const std::string exports = run_uhca({"env", "--node", "guest"});
    const outcome result =
        run({"env", "-u", names::fabric_variable, "sh", "-c",
             exports + "printenv UHCA_FABRIC UHCA_NODE; ls /sys/class/infiniband"});
    EXPECT_EQ(result.out, folder.string() + "\nguest\nmthca0\n") << result;
    EXPECT_TRUE(contains(run_uhca({"env", "--provider", "stock"}), "unset RDMAV_DRIVERS\n"));
}

// Runs this program again, as a member of the fabric that does what member.holds_regions does.
arguments member_named(const fs::path& link) {
    fs::create_symlink(fs::read_symlink("/proc/self/exe"), link);
    return {link, "--gtest_also_run_disabled_tests", "--gtest_filter=member.*"};
}

constexpr std::size_t large_bytes = 64 * page_bytes;
constexpr std::size_t small_bytes = 24;

TEST(member, DISABLED_holds_regions) {
    const device hca;
    const endpoint large{hca, {}, large_bytes};
    std::array<std::byte, small_bytes> on_stack{};
    const region small{hca.pd(), on_stack};
    std::cout << "ready\n" << std::flush;
    pause();
}

TEST_F(environment, an_installation_may_have_spaces_in_its_path) {
    const std::string installed = install_in(scratch / "my programs");
    command member{arguments{installed, "run", installed, "run"} +
                   member_named(scratch / "member")};
    ASSERT_TRUE(says(member, "ready"));
    EXPECT_EQ(member.err(), "");
    EXPECT_EQ(status().processes.at(0).contexts.at(0).provider, "uhca");
    EXPECT_TRUE(contains(file_text(proc(member.process().pid()) / "maps"),
                         scratch / "my programs/lib/uhca" / names::runtime_library));
}

using report = in_scratch;

TEST_F(report, shows_each_host_as_it_was_asked_for) {
    run_uhca({"up", "--node", "old", "--model", "tavor"});
    add_host("wide", {"--mtu", "4096"});
    const std::string text = run_uhca({"status"});
    EXPECT_TRUE(contains(text, "host old: tavor, MTU 2048")) << text;
    EXPECT_TRUE(contains(text, "host wide: arbel, MTU 4096")) << text;
    std::set<int> lids;
    for (const host_status& host : status().hosts) {
        for (const port_status& port : host.ports) {
            lids.insert(port.lid);
            EXPECT_TRUE(contains(text, "active, LID " + std::to_string(port.lid) + "\n"));
        }
    }
    EXPECT_EQ(lids.size(), 4);
}

TEST_F(report, shows_the_way_to_each_region_and_why_but_no_queue_memory) {
    command member{uhca({"run"}) + member_named(scratch / "member")};
    ASSERT_TRUE(says(member, "ready"));
    const std::string text = run_uhca({"status"});
    EXPECT_TRUE(contains(text, "process " + std::to_string(member.process().pid()) + ": member"));
    const fabric_status fabric = status();
    std::set<std::uint64_t> shown;
    for (const region_status& region : fabric.processes.at(0).contexts.at(0).regions) {
        std::ostringstream line;
        line << region.length << " bytes at 0x" << std::hex << region.address << ", " << region.way;
        EXPECT_EQ(contains(text, line.str()), !region.queue) << line.str() << text;
        if (!region.queue) {
            shown.insert(region.length);
            EXPECT_FALSE(region.why.empty());
            EXPECT_TRUE(contains(text, region.why)) << text;
        }
    }
    EXPECT_EQ(shown, (std::set<std::uint64_t>{small_bytes, large_bytes}));
}

TEST_F(report, a_commands_name_stays_text) {
    command member{uhca({"run"}) + member_named(scratch / "a\"\n\x1b[2J\xff")};
    ASSERT_TRUE(says(member, "ready"));
    EXPECT_TRUE(status().processes.at(0).command.starts_with("a\"\n\x1b[2J"));
    const std::string text = run_uhca({"status"});
    EXPECT_TRUE(contains(text, R"(\n\x1b[2J)")) << text;
    EXPECT_FALSE(contains(text, "\x1b"));
}

using privacy = in_scratch;

TEST_F(privacy, folder_and_socket_admit_only_their_owner_whatever_the_umask) {
    ASSERT_TRUE(succeeded(run(shell(R"(umask 0; "$0" up)"))));
    EXPECT_EQ(mode_of(folder), 0700);
    EXPECT_EQ(mode_of(folder / names::socket), 0600);
    EXPECT_EQ(run(run_private(shell(R"(stat -c %a "$UHCA_FABRIC")"))).out, "700\n");
}

TEST_F(privacy, daemon_and_members_have_only_unix_sockets_and_none_that_anyone_could_reach) {
    command member{uhca({"run"}) + member_named(scratch / "member")};
    ASSERT_TRUE(says(member, "ready"));
    const std::string listing = file_text("/proc/net/unix");
    for (const pid_t pid : {status().daemon_pid, member.process().pid()}) {
        int sockets = 0;
        for (const std::string& file : open_files_of(pid)) {
            const std::string prefix = "socket:[";
            if (!file.starts_with(prefix) || open_files_of(getpid()).contains(file)) {
                continue;
            }
            const std::string inode = " " + std::to_string(std::stoul(file.substr(prefix.size())));
            // An abstract name begins with @, and has no permissions.
            sockets += contains(listing, inode + "\n") || contains(listing, inode + " /") ? 1 : 0;
            EXPECT_FALSE(contains(listing, inode + " @"));
            for (const char* table : {"tcp", "tcp6", "udp", "udp6", "raw", "raw6"}) {
                EXPECT_FALSE(contains(file_text(fs::path{"/proc/net"} / table), inode + " "));
            }
        }
        EXPECT_GT(sockets, 0);
    }
}

// The tests run as root, which owns the folder, and the guest is an ordinary user.
class other_user : public in_scratch {
public:
    static constexpr uid_t guest = 65534;

    void SetUp() override {
        in_scratch::SetUp();
        if (geteuid() != 0) {
            GTEST_SKIP() << "only root can be two users";
        }
        fs::permissions(scratch, fs::perms{0755});
    }

    static arguments as_guest(const arguments& words) {
        const std::string id = std::to_string(guest);
        return arguments{"setpriv", "--reuid", id, "--regid", id, "--clear-groups"} + words;
    }

    // Returns errno of the guest's attempt to get an answer from the daemon.
    [[nodiscard]] int knock() const {
        const os::unique_fd home = os::open_file(folder, O_PATH);
        peer visitor{[&](const channel& parent) {
            ASSERT_EQ(setuid(guest), 0);
            try {
                const os::unique_fd socket = os::connect_in(home.get(), names::socket);
                os::message answer;
                parent.send(wait_readable(socket.get()) ? os::receive_message(socket.get(), answer)
                                                        : 0);
            } catch (const std::system_error& error) {
                parent.send(error.code().value());
            }
        }};
        return visitor.receive<int>(2 * patience);
    }
};

TEST_F(other_user, is_refused_by_every_command) {
    run_uhca({"up"});
    for (const arguments& words :
         {arguments{"run", "true"}, {"up"}, {"down"}, {"status"}, {"env"}}) {
        EXPECT_TRUE(refused(run(as_guest(uhca(words))), failure,
                            {"belongs to another user", "set UHCA_FABRIC"}));
    }
    EXPECT_TRUE(status().hosts.empty());
}

TEST_F(other_user, cannot_connect_and_is_dropped_if_the_owner_opens_the_folder) {
    run_uhca({"up"});
    EXPECT_EQ(knock(), EACCES);
    fs::permissions(folder, fs::perms::all);
    EXPECT_EQ(knock(), EACCES);
    fs::permissions(folder / names::socket, fs::perms::all);
    EXPECT_EQ(knock(), EPIPE);
    EXPECT_TRUE(status().persistent);
}

TEST_F(other_user, cannot_lend_a_folder_even_to_root) {
    fs::create_directory(folder);
    ASSERT_EQ(chown(folder.c_str(), guest, guest), 0);
    EXPECT_TRUE(refused(run(uhca({"up"})), failure, {"belongs to another user"}));
    EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(other_user, cannot_redirect_a_fabric_with_a_link) {
    const fs::path link = folder;
    fs::create_directory(scratch / "target");
    fs::create_directory_symlink("target", link);
    ASSERT_EQ(lchown(link.c_str(), guest, guest), 0);
    for (const fs::path& spelling : {link, link / "", link / "."}) {
        use_folder(spelling);
        EXPECT_TRUE(refused(run(uhca({"up"})), failure, {"link made by another user"}));
    }
    EXPECT_TRUE(fs::is_empty(scratch / "target"));
}

TEST_F(other_user, cannot_pass_off_an_open_folder_as_a_fabric) {
    fs::create_directories(folder / names::hosts);
    fs::permissions(folder, fs::perms::all);
    ASSERT_TRUE(succeeded(run(as_guest({"touch", folder / "uhca-fabric"}))));
    EXPECT_TRUE(refused(run(uhca({"down"})), failure, {"holds other files"}));
    EXPECT_TRUE(fs::exists(folder / names::hosts));
}

} // namespace
} // namespace uhca::test
