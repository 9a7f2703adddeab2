// Runs a command under a seccomp filter that refuses process_vm_readv and process_vm_writev, as
// container runtimes do.

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <seccomp.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    for (const int call : {SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev)}) {
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 0);
    }
    seccomp_load(filter);
    seccomp_release(filter);
    if (process_vm_writev(getpid(), nullptr, 0, nullptr, 0, 0) == 0 || argc < 2) {
        std::fputs("without_process_vm: the filter has no effect, or there is no command\n",
                   stderr);
        return EXIT_FAILURE;
    }
    execvp(argv[1], &argv[1]);
    std::perror(argv[1]);
    return EXIT_FAILURE;
}
