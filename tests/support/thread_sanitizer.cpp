// What ThreadSanitizer reports wrongly, and why.
//
// place: a thread posts a receive, another process fills the ring for it, and a second thread
// places the data. What orders the first thread before the second happens in the other process.
//
// next_receive: the daemon may be the one that read the record announcing a receive, and it also
// orders a queue's memory after its earlier use.
//
// before_fork: a forked child inherits the registry's lock as held, and never uses that registry.
//
// run_on_ordinary_stack: a trapped doorbell runs the engine, which may allocate, in a signal
// handler. That signal comes from the doorbell's own store, so it never interrupts the allocator.

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
    return "race:^place$\n"
           "race:uhca::hca::next_receive::\n"
           "deadlock:uhca::memory::registry::before_fork\n"
           "signal:run_on_ordinary_stack\n";
}
