#include "floors.h"

#include <CLI/CLI.hpp>
#include <iostream>

int main(int argc, char** argv) try {
    using namespace uhca::floors;
    settings given;
    double figure = 0;

    CLI::App app{"Prints one figure that uhca is measured against."};
    app.require_subcommand(1)->fallthrough()->option_defaults()->always_capture_default();
    app.add_option("-s,--size", given.bytes, "Bytes in a copy or message")
        ->check(CLI::Range(1L, 1L << 31));
    app.add_option("-n,--iters", given.iterations, "Copies, messages or round trips")
        ->check(CLI::Range(1L, 1L << 40));
    app.add_option("--cpus", given.cpus, "The two CPUs to run on");
    app.add_subcommand("memcpy", "MiB/s of memcpy on one core")->callback([&] {
        figure = memcpy_bandwidth(given);
    });
    app.add_subcommand("line", "Microseconds for a cache line to reach another process")
        ->callback([&] { figure = line_latency(given, false); });
    app.add_subcommand("same-line", "As line, but the answer comes back in the same line")
        ->callback([&] { figure = line_latency(given, true); });
    app.add_subcommand("ucx-touch", "MiB/s of UCX tag messages that the receiver reads")
        ->callback([&] { figure = ucx_read_bandwidth(given); });
    app.add_subcommand("tls", "MiB/s of TLS 1.3 over loopback TCP")->callback([&] {
        figure = tls_bandwidth(given);
    });
    CLI11_PARSE(app, argc, argv);
    std::cout << figure << '\n';
} catch (const std::exception& failure) {
    std::cerr << "uhca-floors: " << failure.what() << '\n';
    return EXIT_FAILURE;
}
